package preset

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	publicGitHub = "github.com"
	lfsStore     = "github-cloud.s3.amazonaws.com"
)

// adaptGitHub adds the workspace's remotes, and the enterprise host that gh is set to use.
// A remote never adds a host.
func (a *adapter) adaptGitHub() {
	remotes := a.remotes()
	host, known := a.ghHosts()
	if host == publicGitHub && len(remotes[host]) == 0 {
		return
	}
	t := newText()
	if host != publicGitHub {
		addGitHub(t, host, remotes[host])
		t.Env.Set["GH_HOST"] = host
	}
	// gh has one variable for the tokens of github.com and ghe.com.
	if t.Secrets["GH_TOKEN"] == nil && (host == publicGitHub || slices.Contains(known, publicGitHub) || a.get("GH_TOKEN")+a.get("GITHUB_TOKEN") != "" && len(remotes[publicGitHub]) > 0) {
		addGitHub(t, publicGitHub, remotes[publicGitHub])
	}
	a.texts["github"] = t.String()
}

// ghHosts returns the host that gh uses by default, and those that it is logged in to.
func (a *adapter) ghHosts() (host string, known []string) {
	path := filepath.Join(cmp.Or(a.get("GH_CONFIG_DIR"), filepath.Join(a.configDir(), "gh")), "hosts.yml")
	for line := range strings.Lines(read(path)) {
		if name, _, ok := strings.Cut(line, ":"); ok && strings.IndexAny(line, " \t#{") != 0 {
			known = append(known, strings.ToLower(strings.Trim(name, `"'`)))
		}
	}
	chosen := a.variable("GH_HOST")
	if chosen.value == "" && len(known) == 1 {
		chosen = setting{"the host", known[0], path}
	}
	if chosen.value == "" || strings.EqualFold(chosen.value, publicGitHub) {
		return publicGitHub, known
	}
	a.checkOrigin(chosen)
	parsed, err := contract.ParseHost(chosen.value)
	if err != nil || parsed.Name() == "" {
		a.refuse(chosen.String()+" is not a host's name", "write the name alone, as in github.example.test")
	}
	return parsed.Name(), known
}

// addGitHub gives for github.com, with no repositories, what the built-in preset has.
func addGitHub(t *text, host string, repositories []string) {
	reads, post := []string{"GET", "HEAD"}, []string{"POST"}
	api, rest, graphQL, token := "api."+host, "", "/graphql", "GH_TOKEN"
	bound := []string{host, api, "uploads." + host}
	if host != publicGitHub && !strings.HasSuffix(host, ".ghe.com") { // GitHub Enterprise Server
		api, rest, graphQL, token, bound = host, "/api/v3", "/api/graphql", "GH_ENTERPRISE_TOKEN", bound[:1]
	}
	for _, name := range bound {
		t.allow(rule{Host: name, Approve: true, Fallback: true})
	}
	t.allow(rule{Host: host, Methods: reads}, rule{Host: api, Methods: reads}, rule{Host: host, Methods: post, Paths: []string{"/*/*/git-upload-pack"}})
	if host == publicGitHub {
		bound = append(bound, "raw.githubusercontent.com")
		for _, name := range []string{"codeload.github.com", "raw.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com",
			"media.githubusercontent.com", "github-cloud.githubusercontent.com", lfsStore} {
			t.allow(rule{Host: name, Methods: reads})
		}
		t.allow(rule{Host: lfsStore, Approve: true, Fallback: true}, rule{Host: "lfs.github.com", Methods: post, Paths: []string{"/*/*/objects/*/verify"}})
	}
	kinds := []string{contract.GraphQLQuery}
	for _, repository := range repositories {
		git, pulls := "/"+repository+"{,.git}", rest+"/repos/"+repository+"/pulls"
		t.allow(rule{Host: host, Methods: post, Paths: []string{git + "/git-receive-pack", git + "/info/lfs/objects/batch", git + "/info/lfs/locks/verify"}},
			rule{Host: api, Methods: post, Paths: []string{pulls, pulls + "/*/requested_reviewers"}},
			rule{Host: api, Methods: []string{"PATCH"}, Paths: []string{pulls + "/*"}})
		kinds = append(kinds, contract.PullRequestsOf(repository))
	}
	t.allow(rule{Host: api, Methods: post, Paths: []string{graphQL}, GraphQL: kinds})
	t.Secrets[token] = &binding{From: "command:gh auth token --hostname " + host, Hosts: bound}

	https := "https://" + host
	count, _ := strconv.Atoi(t.Env.Set["GIT_CONFIG_COUNT"]) // zero at first
	for _, entry := range [][2]string{
		{"url." + https + "/.insteadOf", "git@" + host + ":"},
		{"url." + https + "/.insteadOf", "ssh://git@" + host + "/"},
		{"credential." + https + ".helper", ""},
		{"credential." + https + ".helper", `!f() { test "$1" != get || printf "username=x-access-token\npassword=%s\n" "${` + token + `}"; }; f`},
	} {
		t.Env.Set["GIT_CONFIG_KEY_"+strconv.Itoa(count)], t.Env.Set["GIT_CONFIG_VALUE_"+strconv.Itoa(count)] = entry[0], entry[1]
		count++
	}
	t.Env.Set["GIT_CONFIG_COUNT"], t.Env.Set["GH_NO_UPDATE_NOTIFIER"] = strconv.Itoa(count), "1"
}

// remotes returns OWNER/NAME of the workspace's remotes, by host. It reads the repository's own
// file alone, to which a run's changes are held, and not what that includes, which may be the project's.
func (h Host) remotes() map[string][]string {
	if h.Workspace == "" {
		return nil
	}
	dir := filepath.Join(h.Workspace, ".git")
	follow := func(from, file, prefix string) {
		if target, ok := strings.CutPrefix(strings.TrimSpace(read(file)), prefix); ok && filepath.IsAbs(target) {
			dir = target
		} else if ok && target != "" {
			dir = filepath.Join(from, target)
		}
	}
	follow(h.Workspace, dir, "gitdir: ")
	follow(dir, filepath.Join(dir, "commondir"), "")
	remotes := map[string][]string{}
	for _, s := range gitconfig.Parse(gitconfig.ReadFile(filepath.Join(dir, "config"))) {
		if section, _, name := gitconfig.SplitKey(s.Key); section != "remote" || name != "url" && name != "pushurl" {
			continue
		}
		if !strings.Contains(s.Value, "://") { // git@HOST:OWNER/NAME
			s.Value = "ssh://" + strings.Replace(s.Value, ":", "/", 1)
		}
		if u, err := url.Parse(s.Value); err == nil {
			host, repository := strings.ToLower(u.Hostname()), strings.TrimSuffix(strings.Trim(u.Path, "/"), ".git")
			if contract.IsRepository(repository) && !slices.Contains(remotes[host], repository) {
				remotes[host] = append(remotes[host], repository)
			}
		}
	}
	return remotes
}
