package contractfile

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	maxProcesses = 1 << 22 // the most process ids that Linux has

	maxResultEntries = 1_000_000_000
)

func checkVersion(_ *file, s string) error {
	if s != strconv.Itoa(contract.Version) {
		return problem("this version does not support contract version "+quote(s), `write "version: 1", or upgrade Cordon`)
	}
	return nil
}

func (f *file) setName(name string) error {
	if !contract.IsName(name) {
		return problem(quote(name)+" cannot be a contract's name",
			fmt.Sprintf("use 1 to %d printable characters with no slash, as in fix-tests", contract.MaxNameSize))
	}
	f.Name = name
	return nil
}

func variableName(name string) (string, error) {
	if before, _, assigns := strings.Cut(name, "="); assigns { // the value is not echoed
		return "", problem(quote(before+"=...")+" is not the name of a variable", "give values under env.set, as in {NAME: value}")
	}
	if name == "" || contract.IsDigits(name[:1]) || slices.ContainsFunc([]byte(name), func(b byte) bool { return !contract.IsWordByte(b) }) {
		return "", problem(quote(name)+" is not the name of a variable", "name each variable in full, with letters, digits and underscores")
	}
	return name, nil
}

func (f *file) passVariable(name string) error {
	if _, err := variableName(name); err != nil {
		return err
	}
	f.Env.Pass = contract.AddNew(f.Env.Pass, name)
	return nil
}

func (f *file) setVariable(name, value string) error {
	if strings.Contains(value, "\x00") {
		return problem("the value of "+name+" contains a NUL", "remove it")
	}
	if f.Env.Set == nil {
		f.Env.Set = map[string]string{}
	}
	f.Env.Set[name] = value
	return nil
}

// lower sets a limit to the value of s, unless it is lower already.
func lower[T ~int | ~int64](limit *T, s string, parse func(string) (T, error)) error {
	value, err := parse(s)
	if err == nil && (*limit == 0 || value < *limit) {
		*limit = value
	}
	return err
}

const maxCPU = 4096

func parseCPU(s string) (contract.CPU, error) {
	count, err := strconv.ParseFloat(s, 64)
	if err != nil || strings.Trim(s, "0123456789.") != "" || count < 0.01 || count > maxCPU {
		return 0, problem(quote(s)+" is not a number of processors", "write one from 0.01 to 4096, such as 2 or 0.5; remove the key for no limit")
	}
	return contract.CPU(count*1000 + 0.5), nil
}

func parseDuration(s string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	if err != nil || d < time.Millisecond || !contract.IsDigits(s[:1]) || strings.Trim(s, "0123456789.msh") != "" {
		return 0, problem(quote(s)+" is not a time limit", "write a time above zero with its unit, such as 90s, 30m or 1h30m; remove the key for no limit")
	}
	return d, nil
}

// ParseSize reads an amount of bytes with its unit. The error is a *contract.Error.
func ParseSize(s string) (int64, error) {
	for _, unit := range contract.SizeUnits {
		amount, ok := strings.CutSuffix(s, unit.Suffix)
		amount = strings.TrimSuffix(amount, " ")
		whole, fraction, pointed := strings.Cut(amount, ".")
		if !ok || !contract.IsDigits(whole) || pointed && !contract.IsDigits(fraction) {
			continue
		}
		value, err := strconv.ParseFloat(amount, 64)
		if size := math.Round(value * float64(unit.Bytes)); err == nil && size >= 1 && size <= 1<<53 {
			return int64(size), nil
		}
	}
	return 0, problem(quote(s)+" is not a size limit", "write a size above zero with its unit, such as 512MiB, 4GiB or 10GB")
}

func parseProcesses(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || !contract.IsDigits(s) || s[0] == '0' || n > maxProcesses {
		return 0, problem(quote(s)+" is not a limit on processes", fmt.Sprintf("write a whole number from 1 to %d, or none", maxProcesses))
	}
	return n, nil
}

func parseEntries(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || !contract.IsDigits(s) || s[0] == '0' || n > maxResultEntries {
		return 0, problem(quote(s)+" is not a limit on entries", fmt.Sprintf("write a whole number from 1 to %d", maxResultEntries))
	}
	return n, nil
}

func (f *file) setRuleHost(pattern string) (err error) {
	if _, _, hasPort := contract.SplitPort(pattern); hasPort {
		return problem("host "+quote(pattern)+" includes a port or a scheme", "give the bare host here, and the port under its own key")
	}
	f.rule.Rule, err = contract.ParsePattern(pattern)
	return err
}

func pinnedName(s string) (string, error) {
	host, err := contract.ParseHost(s)
	if err == nil && (host.Name() == "" || host.IsLocalhost()) {
		err = problem(quote(s)+" cannot be pinned", "write NAME: ADDRESS, with a name other than localhost")
	}
	return host.Name(), err
}

func (f *file) pin(name, s string) error {
	host, err := contract.ParseHost(s)
	addr, isAddr := host.Addr()
	if err != nil || !isAddr || addr.IsUnspecified() {
		return problem(quote(s)+" is not the address of a host", "write one IP address with no port, such as 192.0.2.10")
	}
	if f.Network.Resolve == nil {
		f.Network.Resolve = map[string]netip.Addr{}
	}
	f.Network.Resolve[name] = addr
	return nil
}

func (f *file) publish(port uint16) error { return f.Network.AddPublish(port) }

func (f *file) addHostPort(port uint16) error {
	return f.Network.AddRule(contract.Rule{Host: contract.Localhost(), Port: port, Protocol: contract.TCP})
}
