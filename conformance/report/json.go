package report

import (
	"encoding/json"
	"io"

	"github.com/polyjms/polyjms/conformance"
)

// JSON writes one line for each result: an object with the keys backend, id, verdict and detail.
func JSON(w io.Writer, reports ...*conformance.Report) error {
	type line struct {
		Backend string              `json:"backend"`
		ID      string              `json:"id"`
		Verdict conformance.Verdict `json:"verdict"`
		Detail  string              `json:"detail"`
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, r := range reports {
		for _, result := range r.Results {
			if err := encoder.Encode(line{r.Backend, result.ID, result.Verdict, result.Detail}); err != nil {
				return err
			}
		}
	}
	return nil
}
