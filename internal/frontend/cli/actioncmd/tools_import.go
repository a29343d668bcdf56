package actioncmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/oauth"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/toolimport"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

// surveysAtOnce bounds how many servers an import has running.
const surveysAtOnce = 4

type importFlags struct {
	file, output, url string
	only              []string
}

// An importer carries out one cordon tools --import.
type importer struct {
	*invoke.Invocation
	*toolimport.Plan
	place statedir.Place
	lock  contractfile.Lock
}

func importTools(a *invoke.Invocation, flags importFlags) error {
	place, err := a.Open()
	if err != nil {
		return err
	}
	raw, err := invoke.ReadSaved("import", flags.file, toolimport.MaxSize)
	if err != nil {
		return err
	}
	options, placed, err := importOptions(flags, place)
	if err != nil {
		return err
	}
	im := &importer{Invocation: a, place: place, lock: contractfile.Lock{}}
	if im.Plan, err = toolimport.Read(raw, options); err != nil {
		return &statedir.InputError{Msg: "--import " + flags.file + ": " + err.Error()}
	}
	lockFile := strings.TrimSuffix(strings.TrimSuffix(im.Contract, ".yaml"), ".yml") + ".lock"
	if hostfs.Exists(lockFile) {
		if im.lock, err = contractfile.ReadLock(lockFile); err != nil {
			return err
		}
	}
	if err := im.keepSecrets(); err != nil {
		return err
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	im.surveyAll(ctx)
	if ctx.Err() != nil {
		return errors.New("the import was interrupted")
	} else if _, err := contractfile.CheckText(im.Text("", im.Targets...), im.Host.Home); err != nil {
		return &statedir.InputError{Msg: "the servers do not fit one contract: " + err.Error(), Hint: "import some of them, with --only"}
	}
	named := lockFile
	if len(im.lock) == 0 {
		lockFile, named = "", ""
	} else if err := statedir.WriteAtOnce(lockFile, im.lock.Text()); err != nil {
		return fmt.Errorf("write the lock file: %w", err)
	} else if placed {
		named = filepath.Base(lockFile)
	}
	return im.report(im.Text(named, im.Targets...), lockFile, flags.output != "")
}

// importOptions works out where the contract will lie: at --output, or in the file that standard output is.
// If neither says, placed is false, and it is taken to be cordon.yaml here.
func importOptions(flags importFlags, place statedir.Place) (o toolimport.Options, placed bool, err error) {
	to := flags.output
	if to != "" && hostfs.Exists(to) {
		return o, false, &statedir.InputError{Msg: "--output: " + to + " exists", Hint: "remove it, or name another file"}
	} else if info, err := os.Stdout.Stat(); to == "" && err == nil && info.Mode().IsRegular() {
		name, _ := os.Readlink("/proc/self/fd/1") // which only Linux has
		if extension := filepath.Ext(name); extension == ".yaml" || extension == ".yml" {
			to = name
		}
	}
	o = toolimport.Options{Dir: place.Dir, Host: admission.PresetHost(place), Only: flags.only, URL: flags.url, Lookup: lookup}
	config, configErr := os.UserConfigDir()
	file, fileErr := filepath.Abs(flags.file)
	o.File, o.SecretsDir = file, filepath.Join(config, "cordon", "secrets")
	if o.Contract, err = filepath.Abs(cmp.Or(to, contract.FileName)); err == nil && !hostfs.IsDir(filepath.Dir(o.Contract)) {
		err = &statedir.InputError{Msg: "--output: there is no folder " + filepath.Dir(o.Contract)}
	}
	return o, to != "", cmp.Or(err, configErr, fileErr)
}

func lookup(name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	all, _ := net.DefaultResolver.LookupNetIP(ctx, "ip4", name) // a server that needs the name will say that it failed
	return all
}

// keepSecrets saves the credentials that the settings spell out, and sets the variables that the servers are passed.
func (im *importer) keepSecrets() (err error) {
	for _, t := range im.Targets {
		for name, value := range t.Passed {
			if value != "" {
				err = errors.Join(err, os.Setenv(name, value))
			}
		}
		for _, s := range t.Secrets {
			if s.File != "" && string(hostfs.Head(s.File, int64(len(*s.Value)+1))) != *s.Value { // a link replaces nothing
				err = errors.Join(err, os.MkdirAll(filepath.Dir(s.File), 0o700), statefile.Place(s.File, []byte(*s.Value), os.Link))
			}
		}
	}
	return err
}

// surveyAll asks each MCP server what it offers, under a contract of its own, so that one that fails stops no other.
func (im *importer) surveyAll(ctx context.Context) {
	offers, failures := make([][]toolcall.Offer, len(im.Targets)), make([]error, len(im.Targets))
	turns := make(chan struct{}, surveysAtOnce)
	var surveys sync.WaitGroup
	for i, t := range im.Targets {
		surveys.Go(func() {
			turns <- struct{}{}
			offers[i], failures[i] = im.survey(ctx, t)
			<-turns
		})
	}
	surveys.Wait()
	for i, t := range im.Targets {
		if failures[i] != nil {
			im.Lacks("%s has no tools yet; mend this, and import again: %v", t.Name, failures[i])
			continue
		}
		for _, o := range offers[i] {
			if o.Flaw != "" {
				im.Lacks("%s: left out %.80q: %s", t.Name, o.Name, o.Flaw)
			} else if !im.AddOffer(t, o.Name, o.Input, o.Annotations) {
				continue
			} else if pinned := im.lock[t.Name][o.Name]; pinned == "" {
				im.lock.Set(t.Name, o.Name, o.Digest)
			} else if pinned != o.Digest {
				im.Lacks("%s: %.80q has changed since the lock file pinned it, and stays blocked; see it with: cordon tools", t.Name, o.Name)
			}
		}
	}
}

func (im *importer) survey(ctx context.Context, t *toolimport.Target) ([]toolcall.Offer, error) {
	c, err := contractfile.CheckText(im.Text("", t), im.Host.Home)
	if err != nil || c.Targets[0].Kind != contract.MCPTarget {
		return nil, err
	}
	offers, err := im.offers(ctx, t)
	if err == nil || !t.MayAskSignIn {
		return offers, err
	}
	way, wayErr := signInWay(im.Invocation, c, c.Targets[0])
	if wayErr != nil {
		return nil, wayErr
	} else if _, wanted, _ := oauth.Challenge(ctx, way, t.URL); !wanted { // the first error says more than this one's
		return nil, err
	}
	t.AskSignIn()
	return im.offers(ctx, t)
}

// offers puts its contract in the folder of the final one. A server then has the same private home under both, and is downloaded once.
func (im *importer) offers(ctx context.Context, t *toolimport.Target) ([]toolcall.Offer, error) {
	path := filepath.Join(hostfs.Resolved(filepath.Dir(im.Contract)), ".cordon-import-"+rand.Text()+".yaml")
	defer os.Remove(path)
	if err := os.WriteFile(path, []byte(im.Text("", t)), 0o600); err != nil {
		return nil, err
	}
	c, err := contractfile.Load(path, im.Host.Home)
	if err != nil {
		return nil, err
	}
	var offers []toolcall.Offer
	gateway, err := service.Survey(im.State, admission.Choice{File: path, Digest: c.Digest()}, im.place) // in CI, a file of the workspace needs its digest
	if err == nil {
		defer gateway.Close()
		for i := 0; i < len(sections) && err == nil; i++ {
			var found []toolcall.Offer
			found, err = gateway.OffersUnder(ctx, t.Name, sections[i])
			offers = append(offers, found...)
		}
	}
	if err != nil { // its advice is to name the contract that stays
		return nil, errors.New(strings.ReplaceAll(err.Error(), path, im.Contract))
	}
	return offers, nil
}

func (im *importer) report(text, lockFile string, save bool) (err error) {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	entry := im.Entry(program)
	if save {
		if err := statefile.Place(im.Contract, []byte(text), os.Link); errors.Is(err, fs.ErrExist) {
			return &statedir.InputError{Msg: "--output: " + im.Contract + " exists"}
		} else if err = cmp.Or(err, os.Chmod(im.Contract, 0o644)); err != nil {
			return err
		}
	}
	if im.JSON {
		err = invoke.PrintJSON(map[string]any{
			"contract": text, "path": im.Contract, "lock": lockFile, "client": im.Client, "entry": entry,
			"notes": append([]string{}, im.Notes...), "complete": !im.Incomplete,
		})
	} else {
		if !save {
			_, err = os.Stdout.WriteString(text)
		}
		invoke.SayEach(im.Notes)
		invoke.Say("read the contract, keep it as %s, and give the client this in place of its servers:", im.Contract)
		fmt.Fprint(os.Stderr, invoke.EscapeLines(entry))
	}
	if err == nil && im.Incomplete {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}

// pinInLock accepts a definition for a tool whose pin came from a lock file.
func pinInLock(t *contract.Tool, digest string) error {
	lock, err := contractfile.ReadLock(t.Lock)
	if err != nil {
		return err
	}
	lock.Set(t.Target, t.Upstream, digest)
	return statedir.WriteAtOnce(t.Lock, lock.Text())
}
