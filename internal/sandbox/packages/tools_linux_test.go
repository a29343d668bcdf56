package packages

import (
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func dependency(group, artifact, more string) string {
	return fmt.Sprintf("<dependency><groupId>%s</groupId><artifactId>%s</artifactId>%s</dependency>", group, artifact, more)
}

func TestMavenGetsWhatThePOMsReach(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"direct", "indirect", "managed", "tests", "other", "plugin", "late"} {
		f.write("cache/com/acme/"+name+"/1/"+name+"-1.jar", "code of "+name)
	}
	f.write("cache/org/apache/maven/plugins/maven-jar-plugin/3/a.jar", "a default plugin")
	f.write("cache/com/acme/direct/1/_remote.repositories", "an address")
	f.write("cache/com/acme/direct/1/a.jar.lastUpdated", "an address")
	f.write("cache/com/acme/direct/1/direct-1.pom", `<?xml version="1.0" encoding="ISO-8859-1"?><project><groupId>com.acme</groupId><name>J`+"\xf8"+`rn &oslash;</name><dependencies>`+
		dependency("${project.groupId}", "indirect", "")+dependency("com.acme", "tests", "<scope>test</scope>")+"</dependencies></project>")
	f.write("cache/com/acme/parent/1/parent-1.pom", "<project><properties><lib>direct</lib></properties><dependencyManagement>"+dependency("com.acme", "managed", "")+
		"</dependencyManagement><build><plugin><groupId>com.acme</groupId><artifactId>plugin</artifactId></plugin></build></project>")
	f.write("project/pom.xml", "<project><parent><groupId>com.acme</groupId><artifactId>parent</artifactId></parent><dependencies>"+
		dependency("com.acme", "${lib}", "")+dependency("com", "acme/other", "")+dependency("com.acme.direct", "..", "")+dependency("com", "acme", "")+"</dependencies></project>")
	f.want("maven", []string{"code of direct", "code of indirect", "code of plugin", "a default plugin"}, []string{"code of managed", "code of tests", "code of other", "an address"})

	f.write("cache/com/acme/direct/2/direct-2.pom", "<project>"+dependency("com.acme", "late", "")+"</project>")
	if err := os.Chtimes(f.top+"/cache/com/acme/direct", time.Time{}, time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	f.want("maven", []string{"code of late"}, nil)
}

func TestGradleGetsWhatItsScriptsName(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"direct", "listed", "indirect", "other"} {
		f.write("cache/files-2.1/com.acme/"+name+"/1/0a/a.jar", "code of "+name)
		f.write("cache/metadata-2.107/descriptors/com.acme/"+name+"/1/0b/descriptor.bin", "descriptor of "+name)
	}
	f.write("cache/files-2.1/com.acme/direct/1/0c/a.module", `{"variants": [{"dependencies": [{"group": "com.acme", "module": "indirect"}]}]}`)
	f.write("cache/files-2.1/a.b/a.b.gradle.plugin/1/0d/a.pom", "a plugin")
	f.write("cache/metadata-2.107/module-metadata.bin", "an index")
	f.write("cache/metadata-2.107/resource-at-url.bin", "an address")
	f.write("project/build.gradle.kts", `plugins { id("a.b") } dependencies { api("com.acme:direct:$v") }`)
	f.write("project/gradle/libs.versions.toml", `a = { group = "com.acme", name = "listed" }`)
	f.want("gradle", []string{"code of direct", "descriptor of direct", "code of listed", "code of indirect", "a plugin", "an index"}, []string{"of other", "an address"})
}

func TestAWrapperGetsOnlyAPublicRelease(t *testing.T) {
	f := newFixture(t)
	f.write("cache/gradle-8.5-bin/0a/gradle-8.5/lib/a.jar", "public")
	f.write("cache/gradle-8.5-bin/0a/gradle-8.5/init.d/a.gradle", "private")
	f.write("cache/gradle-8.5-acme-bin/0a/a.jar", "private")
	f.write("project/gradle/wrapper/gradle-wrapper.properties", "distributionUrl=https\\://a.test/gradle-8.5-bin.zip\ndistributionUrl=https\\://a.test/gradle-8.5-acme-bin.zip\n")
	f.want("gradle-wrapper", []string{"public"}, []string{"private"})
}

func TestUvWantsADigestForAPrivateIndex(t *testing.T) {
	f := newFixture(t)
	lock := ""
	for i, wheel := range []struct{ folder, name, noted string }{
		{"pypi", "public", ""}, {"pypi", "unnamed", ""}, {"index/0a", "locked", "1"}, {"index/0a", "guessed", "2"}, {"index/0a", "signed", "1"},
	} {
		dir, address := "cache/wheels-v6/"+wheel.folder+"/"+wheel.name, ""
		if wheel.name == "signed" {
			address = "https://me:made-up@a.test/a.whl"
		}
		f.write(dir+"/1.http", "\xd9\x40"+strings.Repeat(wheel.noted, 64)+address)
		f.write(fmt.Sprintf("cache/archive-v0/%d/a.py", i), "code of "+wheel.name)
		if err := os.Symlink(fmt.Sprintf("%s/cache/archive-v0/%d", f.top, i), f.top+"/"+dir+"/1"); err != nil {
			t.Fatal(err)
		}
		if wheel.name != "unnamed" {
			lock += fmt.Sprintf("[[package]]\nname = %q\nwheels = [{ hash = \"sha256:%s\" }]\n", wheel.name, strings.Repeat("1", 64))
		}
	}
	f.write("project/uv.lock", lock)
	f.want("uv", []string{"code of public", "code of locked"}, []string{"unnamed", "guessed", "signed"})
}

func TestPnpmStoresOfEachAge(t *testing.T) {
	digest := func(text string) (integrity, inHex string) {
		sum := sha512.Sum512([]byte(text))
		return "sha512-" + base64.StdEncoding.EncodeToString(sum[:]), fmt.Sprintf("%x", sum)
	}
	f, rows := newFixture(t), map[string][]byte{}
	for _, name := range []string{"locked", "other"} {
		tarball, tarballHex := digest(name)
		file, fileHex := digest("code of " + name)
		for _, store := range []string{"v3", "v10", "v11"} {
			f.write("cache/"+store+"/files/"+fileHex[:2]+"/"+fileHex[2:], store+" code of "+name)
		}
		f.write("cache/v3/files/"+tarballHex[:2]+"/"+tarballHex[2:]+"-index.json", file)
		f.write("cache/v10/index/"+tarballHex[:2]+"/"+tarballHex[2:64]+"-"+name+"@1.json", file)
		rows[tarball+"\t"+name+"@1"] = []byte("\xd9\x80" + fileHex + "\xcd")
	}
	if err := writePnpmIndex(f.top+"/cache/v11/index.db", rows); err != nil {
		t.Fatal(err)
	}
	locked, _ := digest("locked")
	f.write("project/pnpm-lock.yaml", "packages:\n  other@1:\n  locked@1:\n    resolution: {integrity: "+locked+"}\n")
	f.want("pnpm", []string{"v3 code of locked", "v10 code of locked", "v11 code of locked", "locked@1"}, []string{"other"})
}

func TestPlaywrightGetsBrowsersButNoProfiles(t *testing.T) {
	f := newFixture(t)
	f.write("cache/chromium-1/INSTALLATION_COMPLETE", "")
	f.write("cache/chromium-1/chrome", "a browser")
	f.write("cache/mcp-chrome/Cookies", "a cookie")
	f.write("project/package.json", "{}")
	f.want("playwright", nil, []string{"a browser"})
	f.write("project/package.json", `{"devDependencies": {"@playwright/test": "1"}}`)
	f.want("playwright", []string{"a browser"}, []string{"a cookie"})
}

func TestMavensWrapperGetsTheReleaseThatItNames(t *testing.T) {
	f := newFixture(t)
	f.write("cache/apache-maven-3.9.6-bin/0a/apache-maven-3.9.6/lib/a.jar", "older layout")
	f.write("cache/apache-maven-3.9.6/0b/lib/a.jar", "newer layout")
	f.write("cache/apache-maven-3.8.1/0c/lib/a.jar", "unnamed")
	f.write("project/.mvn/wrapper/maven-wrapper.properties", "distributionUrl=https://a.test/apache-maven-3.9.6-bin.zip\n")
	f.want("maven-wrapper", []string{"older layout", "newer layout"}, []string{"unnamed"})
}
