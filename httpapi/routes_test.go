package httpapi

import (
	"encoding/json/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRoutesAndParametersAreThoseOfTheDocument(t *testing.T) {
	type parameter struct {
		Name      string `json:"name"`
		Reference string `json:"$ref"`
	}
	type documentedOperation struct {
		Parameters []parameter `json:"parameters"`
	}
	var document struct {
		Paths map[string]struct {
			Parameters []parameter                    `json:"parameters"`
			Operations map[string]documentedOperation `json:",embed"`
		} `json:"paths"`
		Components struct {
			Parameters map[string]parameter `json:"parameters"`
		} `json:"components"`
	}
	require.NoError(t, json.Unmarshal(openAPIDocument, &document))

	expected := map[string]string{"GET /v1/openapi.json": ""}
	for pattern, item := range document.Paths {
		for method, op := range item.Operations {
			var names []string
			for _, p := range op.Parameters {
				names = append(names, p.Name+document.Components.Parameters[path.Base(p.Reference)].Name)
			}
			expected[strings.ToUpper(method)+" "+pattern] = strings.Join(slices.Sorted(slices.Values(names)), " ")
		}
	}
	actual := map[string]string{}
	for pattern, methods := range new(Handler).listRoutes() {
		for method, op := range methods {
			actual[method+" "+pattern] = strings.Join(slices.Sorted(strings.FieldsSeq(op.parameters)), " ")
		}
	}
	assert.Equal(t, expected, actual)
}
