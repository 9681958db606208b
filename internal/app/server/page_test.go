package server_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep/lockstep/internal/decode/draft"
)

func TestPage(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.server.APIKeys = []string{"key"}
		s.runner.Speculation = draft.Settings{Kinds: []draft.Kind{draft.Ngram}, Depth: 4, Fixed: true}
	})
	b := newBrowser(t)
	b.open(r.url + "/")
	b.await(`document.getElementById("key-label")?.hidden === false`)
	b.evaluate(`document.getElementById("key").value = "key"; document.getElementById("key").dispatchEvent(new Event("change"))`)
	b.await(`document.getElementById("model").textContent === "tiny"`)

	const markup = `<img src=x onerror="document.title='taken'"><b>bold</b> &amp; 😀`
	r.say("<think>Easy.</think>I repeat: " + markup)
	b.submit(markup)
	b.await(`document.querySelector(".stats")?.textContent.includes("tokens per pass")`)
	assert.Equal(t, markup, b.evaluate(`document.querySelector(".user").textContent`))
	assert.Equal(t, "I repeat: "+markup, b.evaluate(`document.querySelector(".text").textContent`))
	assert.Equal(t, "Easy.", b.evaluate(`document.querySelector(".reasoning").textContent`))
	assert.EqualValues(t, 0, b.evaluate(`document.querySelectorAll("#log img, #log b").length`))
	assert.Equal(t, "Lockstep", b.evaluate(`document.title`))
	assert.Regexp(t, `^[\d.]+ tokens/s · [\d.]+ tokens per pass · \d+ of \d+`, b.evaluate(`document.querySelector(".stats").textContent`))
	tint := func(source string) any {
		return b.evaluate(`getComputedStyle(document.querySelector(".text [data-source=` + source + `]")).backgroundColor`)
	}
	assert.NotEqual(t, tint("target"), tint("ngram"))

	release := r.puppet.hold(t)
	b.await(`document.getElementById("stop").hidden`)
	b.submit("Go on.")
	b.await(`!document.getElementById("stop").hidden`)
	b.evaluate(`document.getElementById("stop").click()`)
	b.await(`document.querySelectorAll(".stats")[1].textContent === "stopped"`)
	release()

	tooLong := strings.Repeat("1", 2000)
	b.submit(tooLong)
	b.await(`document.querySelector(".error")?.textContent.includes("context")`)
	assert.Equal(t, tooLong, b.evaluate(`document.getElementById("prompt").value`), "a refused message is not lost")

	assert.Contains(t, b.fetched, r.url+chatPath)
	for _, url := range b.fetched {
		assert.True(t, strings.HasPrefix(url, r.url) || strings.HasPrefix(url, "data:"), url)
	}
}
