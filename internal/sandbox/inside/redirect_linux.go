package inside

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// rules stays open for as long as init lives: closing it soon after a change
// waits for the kernel's next grace period.
var rules *nftables.Conn

// redirect hands each TCP or UDP packet for an address other than the
// sandbox's own to the supervisor's socket. The packet is not rewritten, so
// the supervisor learns where it was going without connection tracking.
func redirect(all []family) (err error) {
	if rules, err = nftables.New(nftables.AsLasting()); err != nil {
		return err
	}
	table := rules.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "cordon"})
	chain := rules.AddChain(&nftables.Chain{
		Table: table, Name: "egress", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	for _, f := range all {
		rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: f.redirection()})
	}
	return rules.Flush()
}

func (f family) redirection() []expr.Any {
	protocol, destination := byte(unix.NFPROTO_IPV4), uint32(16)
	if f.domain == unix.AF_INET6 {
		protocol, destination = unix.NFPROTO_IPV6, 24
	}
	own, loopback := f.own.AsSlice(), f.loopback.Addr().AsSlice()
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destination, Len: uint32(len(own))},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: own},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: loopback[:f.loopback.Bits()/8]},
		&expr.Immediate{Register: 1, Data: loopback},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, wire.GatePort)},
		&expr.TProxy{Family: protocol, TableFamily: unix.NFPROTO_INET, RegAddr: 1, RegPort: 2}, // passes over all but TCP and UDP
	}
}
