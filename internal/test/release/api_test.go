package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestTheAPICheckAllowsOnlyTheBreaksThatTheChangelogNames(t *testing.T) {
	const (
		breaks = "Incompatible changes:\n- ./jms.(*Conn).Ping: removed\n- package example.org/m/drivers/old: removed\n" +
			"Compatible changes:\n- ./jms.New: added\n"
		both = "### Breaking changes\n- `jms.Conn.Ping` and `old` are gone.\n"
	)
	script, err := filepath.Abs("../../../.ci/api")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		changes, changelog, mode string
		passes                   bool
	}{
		"no change":                    {"", "", "check", true},
		"an addition":                  {"Compatible changes:\n- ./jms.New: added\n", "", "write", true},
		"named":                        {breaks, "## Next\n" + both, "write", true},
		"named, but not in a baseline": {breaks, "## Next\n" + both, "check", false},
		"one of two named":             {breaks, "## Next\n### Breaking changes\n- `jms.Conn.Ping` is gone.\n", "write", false},
		"named under another heading":  {breaks, "## Next\n### Breaking changes\n### Added\n- `jms.Conn.Ping`, `old`\n", "write", false},
		"named under a subheading":     {breaks, "## Next\n### Breaking changes\n#### Kafka\n- `jms.Conn.Ping`, `old`\n", "write", true},
		"named in an earlier release":  {breaks, "## Next\n## Earlier\n" + both, "write", false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for file, content := range map[string]string{
				"go.mod": "module example.org/m\n", "CHANGELOG.md": c.changelog, "changes": c.changes, "apidiff": "#!/bin/sh\ncat changes\n",
			} {
				if err := os.WriteFile(filepath.Join(dir, file), []byte(content), 0o700); err != nil {
					t.Fatal(err)
				}
			}
			cmd := exec.CommandContext(t.Context(), script, "./apidiff", c.mode)
			cmd.Dir = dir
			if out, err := cmd.CombinedOutput(); (err == nil) != c.passes {
				t.Errorf("got %v, want passing to be %t\n%s", err, c.passes, out)
			}
		})
	}
}
