package conformance_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/conformance"
)

var update = flag.Bool("update", false, "rewrite "+cataloguePath)

const cataloguePath = "../docs/semantics.md"

func TestCatalogueIsWellFormed(t *testing.T) {
	id, seen := regexp.MustCompile(`^[a-z]+(\.[a-z-]+)+$`), map[string]bool{}
	for _, b := range conformance.Catalogue() {
		if !id.MatchString(b.ID) || seen[b.ID] {
			t.Errorf("the id %q is malformed or used twice", b.ID)
		}
		seen[b.ID] = true
		if !strings.HasSuffix(b.Description, ".") || strings.Count(b.Description, "`")%2 != 0 || strings.Contains(b.Description+b.Weaker, "|") {
			t.Errorf("%s: the description is not a sentence that fits a Markdown table", b.ID)
		}
	}
}

func TestCatalogueDocIsCurrent(t *testing.T) {
	want := catalogueDoc()
	if *update {
		if err := os.WriteFile(cataloguePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(cataloguePath)
	if err != nil {
		t.Fatal(err)
	}
	if strings.ReplaceAll(string(got), "\r\n", "\n") != want {
		t.Error("docs/semantics.md is stale: go test ./conformance -run CatalogueDoc -update")
	}
}

const catalogueHead = `<!-- Generated from conformance/internal/cases by: go test ./conformance -run CatalogueDoc -update -->

# Semantics

These are the %d behaviours that polyjms promises. The [conformance suite](conformance.md) has one case for each, under
the same id, and ` + "`jmsctl conform URL`" + ` shows which of them hold on your broker.

A ★ marks the %d core behaviours. A driver cannot declare them as different or unsupported, except for
` + "`priority.backlog`" + `. It may refuse any other with ` + "`ErrNotSupported`" + `, or meet it in the
[weaker form](#weaker-guarantees) where there is one, provided that it declares this.
`

const weakerHead = `
## Weaker guarantees

Where a driver declares that one of these behaviours differs, the suite checks the guarantee below in its place.

| Id | What still holds |
| --- | --- |
`

func catalogueDoc() string {
	var body, weaker strings.Builder
	all, core, area := conformance.Catalogue(), 0, ""
	for _, b := range all {
		if b.Area != area {
			area = b.Area
			fmt.Fprintf(&body, "\n## %s\n\n| Id | Behaviour |\n| --- | --- |\n", area)
		}
		star := ""
		if b.Core {
			star = " ★"
			core++
		}
		fmt.Fprintf(&body, "| `%s`%s | %s |\n", b.ID, star, b.Description)
		if b.Weaker != "" {
			fmt.Fprintf(&weaker, "| `%s` | %s%s. |\n", b.ID, strings.ToUpper(b.Weaker[:1]), b.Weaker[1:])
		}
	}
	return fmt.Sprintf(catalogueHead, len(all), core) + body.String() + weakerHead + weaker.String()
}
