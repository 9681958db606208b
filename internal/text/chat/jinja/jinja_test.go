package jinja

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func render(source string, variables map[string]any) (Text, error) {
	template, err := Parse(source)
	if err != nil {
		return Text{}, err
	}
	return template.Render(variables, time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC))
}

// snippets returns small templates, and what scripts/template_cases.py saw jinja2 make of them: nil for a failure.
func snippets(t testing.TB) (sources []string, outputs []*string, variables map[string]any) {
	lines, err := os.ReadFile("testdata/snippets.txt")
	require.NoError(t, err)
	for line := range strings.Lines(string(lines)) {
		sources = append(sources, strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "⏎", "\n"))
	}
	data, err := os.ReadFile("testdata/outputs.json")
	require.NoError(t, err)
	var file struct {
		Variables [1]json.RawMessage
		Outputs   []*string
	}
	require.NoError(t, json.Unmarshal(data, &file))
	require.Len(t, file.Outputs, len(sources))
	object, err := FromJSON(file.Variables[0])
	require.NoError(t, err)
	return sources, file.Outputs, object.(*Dict).Variables()
}

func TestSnippetsMatchJinja2(t *testing.T) {
	sources, outputs, variables := snippets(t)
	for i, source := range sources {
		for _, source := range []string{source, strings.ReplaceAll(source, "\n", "\r\n")} {
			text, err := render(source, variables)
			if outputs[i] == nil {
				assert.ErrorAs(t, err, new(*Error), source)
			} else if assert.NoError(t, err, source) {
				assert.Equal(t, *outputs[i], text.String(), source)
			}
		}
	}
}

func TestErrorsGiveTheLine(t *testing.T) {
	for source, want := range map[string]string{
		"{# a\nb #}\n{{ 'c\n' }}{{ user.name }}": "line 4: cannot look inside the undefined value 'user'",
		"\n{% for x in y %}\n\n":                 "line 3: {% endfor %} is missing",
		"{{ 1 | wordwrap }}":                     `line 1: the filter "wordwrap" is not supported`,
		"{{ raise_exception('No tools.') }}":     "No tools.",
	} {
		_, err := render(source, nil)
		assert.EqualError(t, err, want)
	}
}

func TestUsersTextStaysForeign(t *testing.T) {
	for source, want := range map[string]string{
		`<{{ u }}>`:                                    "<«a,b»>",
		`{{ (' <' + u + '> ') | trim }}`:               "<«a,b»>",
		`{{ ('<' ~ u ~ '>')[::-1] }}`:                  ">«b,a»<",
		`{{ ('é<' + u)[1:3] }}`:                        "<«a»",
		`{{ u.split(',') | join('-') }}`:               "«a»-«b»",
		`{{ u.replace(',', '') }}`:                     "«ab»",
		`{{ '<x>'.replace('x', u) }}`:                  "<«a,b»>",
		`{{ ('x' + u) | upper }} {{ 'x' | upper }}`:    "«XA,B» X",
		`{{ [u] | tojson }}{{ [u] }}`:                  `«["a,b"]['a,b']»`,
		`{{ '<%s>' % u }}{{ '<{}>'.format(u) }}`:       "<«a,b»><«a,b»>",
		`{% for k in {u: 1} %}{{ k * 2 }}{% endfor %}`: "«a,ba,b»",
		`{% set x %}<{{ u }}{% endset %}{{ x }}>`:      "<«a,b»>",
		`{{ strftime_now(u) }}`:                        "«a,b»",
	} {
		text, err := render(source, map[string]any{"u": Foreign("a,b")})
		require.NoError(t, err)
		var got string
		for run, own := range text.Runs() {
			if !own {
				run = "«" + run + "»"
			}
			got += run
		}
		assert.Equal(t, want, got, source)
	}
}

// runaways are templates that would take forever or fill the memory, with the limit that stops each.
var runaways = func() map[string][2]string {
	grow := func(start, next, then string) string {
		return "{% set n = namespace(x=" + start + ") %}{% for i in range(2000) %}{% set n.x = " + next + " %}{% endfor %}" + then
	}
	forever := func(body string) string {
		return "{% set r = range(99999) %}{% set s = 'x' * 99999 %}{% for i in r %}{% for j in r %}" + body + "{% endfor %}{% endfor %}"
	}
	return map[string][2]string{
		"loops":        {forever(""), "work"},
		"searches":     {forever("{{ '' if 'y' in s }}"), "work"},
		"sorts":        {forever("{{ (r | sort)[0] }}"), "work"},
		"output":       {forever("{{ s }}"), "32 MiB"},
		"range":        {"{{ range(9223372036854775807) }}", "range"},
		"long string":  {"{{ 'abcdefgh' * 9223372036854775807 }}", "limit"},
		"long list":    {"{{ [1] * 9223372036854775807 }}", "work"},
		"doubling":     {grow("'x'", "n.x + n.x", ""), "32 MiB"},
		"replacing":    {grow("'xx'", "n.x.replace('x', n.x)", ""), "32 MiB"},
		"squaring":     {grow("3", "n.x * n.x", ""), "too large"},
		"power":        {"{{ 9 ** 999999999 }}", "exponent"},
		"indent":       {"{{ [[[[1]]]] | tojson(indent='x' * 100 * 99999) }}", "32 MiB"},
		"wide value":   {grow("1", "[n.x, n.x] if i < 90 else n.x", "{{ n.x == n.x }}"), "work"},
		"deep value":   {grow("1", "[n.x]", "{{ n.x | tojson }}"), "recursion"},
		"macro":        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"},
		"brackets":     {"{{ " + strings.Repeat("(", 1e4) + "}}", "nested"},
		"signs":        {"{{ " + strings.Repeat("-", 1e4) + " }}", "nested"},
		"blocks":       {strings.Repeat("{% if 1 %}", 1e3), "nested"},
		"large source": {strings.Repeat("x", MaxSource+1), "longer than 1 MiB"},
	}
}()

func TestTemplatesCannotRunWithoutBound(t *testing.T) {
	for name, c := range runaways {
		_, err := render(c[0], nil)
		assert.ErrorContains(t, err, c[1], name)
	}
}

// BenchmarkRunaway shows how long each limit takes to stop a template.
func BenchmarkRunaway(b *testing.B) {
	for name, c := range runaways {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, err := render(c[0], nil)
				require.Error(b, err)
			}
		})
	}
}

// FuzzTemplate looks for faults of the interpreter's own, and for a user's § counted as the template's.
func FuzzTemplate(f *testing.F) {
	sources, _, variables := snippets(f)
	variables["word"] = Foreign("a§ b§")
	for _, source := range sources {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		text, err := render(source, variables)
		if err != nil {
			require.ErrorAs(t, err, new(*Error))
		}
		for run, own := range text.Runs() {
			require.False(t, own && strings.Contains(run, "§") && !strings.ContainsAny(source, `§\`))
		}
	})
}
