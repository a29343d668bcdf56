package layout

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// tuning are the variables that only tune a build tool or a runtime.
const tuning = `NODE_OPTIONS NODE_ENV NODE_PATH NODE_NO_WARNINGS
	PYTHONPATH PYTHONWARNINGS PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONUTF8 PYTHONIOENCODING PYTHONOPTIMIZE
	PYTHONNOUSERSITE PYTHONSAFEPATH PYTHONDEVMODE PYTHONBREAKPOINT PYTEST_ADDOPTS MYPYPATH
	JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS JAVA_OPTS MAVEN_OPTS MAVEN_ARGS GRADLE_OPTS SBT_OPTS ANT_OPTS CLASSPATH
	RUSTFLAGS RUSTDOCFLAGS RUSTC_WRAPPER RUST_BACKTRACE RUST_LOG RUST_MIN_STACK RUST_TEST_THREADS
	GOFLAGS GOEXPERIMENT GOOS GOARCH GOAMD64 GODEBUG GOMAXPROCS GOMEMLIMIT GOGC CGO_ENABLED CGO_CFLAGS CGO_CPPFLAGS CGO_CXXFLAGS CGO_LDFLAGS
	CC CXX FC AR LD CFLAGS CXXFLAGS CPPFLAGS FFLAGS LDFLAGS LDLIBS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH
	PKG_CONFIG_PATH PKG_CONFIG_LIBDIR MAKEFLAGS GNUMAKEFLAGS CMAKE_PREFIX_PATH CMAKE_GENERATOR CMAKE_BUILD_TYPE CMAKE_BUILD_PARALLEL_LEVEL
	CMAKE_TOOLCHAIN_FILE ASAN_OPTIONS UBSAN_OPTIONS TSAN_OPTIONS OMP_NUM_THREADS SOURCE_DATE_EPOCH
	RUBYOPT RUBYLIB RAILS_ENV RACK_ENV PERL5LIB PERL5OPT MIX_ENV`

// settingPrefixes begin the variables that stand for a line in a package manager's settings.
var settingPrefixes = []string{"NPM_CONFIG_", "PNPM_CONFIG_", "YARN_", "PIP_", "UV_", "CARGO_"}

// addToolVariables passes those that the contract has said nothing of.
func (l *Layout) addToolVariables() {
	names, inside := strings.Fields(tuning), map[string]bool{}
	for _, entry := range l.Env {
		name, _, _ := strings.Cut(entry, "=")
		inside[strings.ToUpper(name)] = true
	}
	for _, entry := range slices.Sorted(slices.Values(l.in.Host.Env)) {
		name, value, _ := strings.Cut(entry, "=")
		upper, keep := strings.ToUpper(name), false
		family := slices.IndexFunc(settingPrefixes, func(prefix string) bool { return strings.HasPrefix(upper, prefix) })
		switch {
		case inside[upper]:
		case slices.Contains(names, name) && l.Image == nil: // they are for the host's toolchains
			value, keep = l.tuned(name, value)
		case family >= 0:
			s := sifter{l: l, from: "$" + name}
			setting := upper[len(settingPrefixes[family]):]
			if strings.HasSuffix(setting, "_USERNAME") || strings.HasSuffix(setting, "_KEY") {
				setting = "key"
			}
			value, keep = s.text(strings.TrimPrefix(setting, "HTTP_"), value)
			s.report()
		}
		if keep {
			l.Set(name, value)
		}
	}
}

// tuned returns a tuning variable's value without its credentials, and whether that can work inside.
func (l *Layout) tuned(name, value string) (string, bool) {
	if strings.Contains(strings.ToLower(value), "proxyhost") {
		l.addGap(fmt.Sprintf("$%s is left out, as it names a proxy; to pass it, add to the contract: env: {pass: [%s]}", name, name), false)
		return "", false
	}
	clean := withoutNamedCredentials(string(l.conceal([]byte(value))))
	clean = withhold(clean, credential.InText(clean))
	if clean != value {
		l.Withheld = append(l.Withheld, "$"+name)
	}
	if !strings.HasSuffix(name, "PATH") && !strings.HasSuffix(name, "LIB") {
		return clean, l.hasWhatIsNamed("$"+name, name, clean)
	}
	for dir := range strings.SplitSeq(clean, ":") { // a tool passes over a folder that is missing
		if strings.HasPrefix(dir, "/") && exists(dir) && !l.shows(dir) {
			l.lack(dir, "$"+name+" names a folder that the run lacks", false)
		}
	}
	return clean, true
}
