package netns

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

const (
	table, chain   = "cordon", "egress"
	manglePriority = -150

	tproxyFamily, tproxyAddress, tproxyPort = 1, 2, 3 // NFTA_TPROXY_*
)

// redirect hands each TCP or UDP packet for an address other than the
// sandbox's own to the supervisor's socket. The packet is not rewritten, so
// the supervisor learns where it was going without connection tracking.
func redirect(all []family) error {
	// It stays open for as long as init lives: closing it soon after a change waits for the kernel's next grace period.
	rules, err := dialNetlink(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	edge := func(kind uint16) []byte {
		return message(kind, unix.NLM_F_REQUEST, binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, unix.NFNL_SUBSYS_NFTABLES))
	}
	add := func(kind uint16, attributes ...[]byte) []byte {
		header := []byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}
		return message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, acknowledged, append([][]byte{header}, attributes...)...)
	}
	batch := [][]byte{
		edge(unix.NFNL_MSG_BATCH_BEGIN),
		add(unix.NFT_MSG_NEWTABLE, text(unix.NFTA_TABLE_NAME, table)),
		add(unix.NFT_MSG_NEWCHAIN, text(unix.NFTA_CHAIN_TABLE, table), text(unix.NFTA_CHAIN_NAME, chain), text(unix.NFTA_CHAIN_TYPE, "filter"),
			nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_PRE_ROUTING), number(unix.NFTA_HOOK_PRIORITY, manglePriority))),
	}
	for _, f := range all {
		batch = append(batch, add(unix.NFT_MSG_NEWRULE, text(unix.NFTA_RULE_TABLE, table), text(unix.NFTA_RULE_CHAIN, chain),
			nested(unix.NFTA_RULE_EXPRESSIONS, f.redirection()...)))
	}
	return rules.send(append(batch, edge(unix.NFNL_MSG_BATCH_END))...)
}

// redirection is "ip daddr != OWN ip daddr != LOOPBACK tproxy ip to LOOPBACK:GATE", or the same for ip6.
func (f family) redirection() [][]byte {
	protocol, destination := unix.NFPROTO_IPV4, 16
	if f.domain == unix.AF_INET6 {
		protocol, destination = unix.NFPROTO_IPV6, 24
	}
	step := func(name string, attributes ...[]byte) []byte {
		return nested(unix.NFTA_LIST_ELEM, text(unix.NFTA_EXPR_NAME, name), nested(unix.NFTA_EXPR_DATA, attributes...))
	}
	compare := func(op int, with []byte) []byte {
		return step("cmp", number(unix.NFTA_CMP_SREG, 1), number(unix.NFTA_CMP_OP, op), nested(unix.NFTA_CMP_DATA, attribute(unix.NFTA_DATA_VALUE, with)))
	}
	load := func(register int, value []byte) []byte {
		return step("immediate", number(unix.NFTA_IMMEDIATE_DREG, register), nested(unix.NFTA_IMMEDIATE_DATA, attribute(unix.NFTA_DATA_VALUE, value)))
	}
	return [][]byte{
		step("meta", number(unix.NFTA_META_KEY, unix.NFT_META_NFPROTO), number(unix.NFTA_META_DREG, 1)),
		compare(unix.NFT_CMP_EQ, []byte{byte(protocol)}),
		step("payload", number(unix.NFTA_PAYLOAD_DREG, 1), number(unix.NFTA_PAYLOAD_BASE, unix.NFT_PAYLOAD_NETWORK_HEADER),
			number(unix.NFTA_PAYLOAD_OFFSET, destination), number(unix.NFTA_PAYLOAD_LEN, len(f.own))),
		compare(unix.NFT_CMP_NEQ, f.own),
		compare(unix.NFT_CMP_NEQ, f.loopback[:f.loopbackPrefix]),
		load(1, f.loopback),
		load(2, binary.BigEndian.AppendUint16(nil, sandbox.GatePort)),
		step("tproxy", number(tproxyFamily, protocol), number(tproxyAddress, 1), number(tproxyPort, 2)), // passes over all but TCP and UDP
	}
}
