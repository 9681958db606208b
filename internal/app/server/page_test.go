package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
)

func TestPage(t *testing.T) {
	b := newBrowser(t)
	run := func(name string, test func(*testing.T, *chatPage), changes ...func(*setup)) {
		t.Run(name, func(t *testing.T) { test(t, b.openChat(t, "127.0.0.1", changes...)) })
	}
	run("Markdown", pageRendersMarkdown)
	run("markup stays text", pageKeepsMarkupAsText)
	for name, host := range map[string]string{"copy": "127.0.0.1", "copy on a LAN": lanHost} {
		t.Run(name, func(t *testing.T) { pageCopiesCode(t, b.openChat(t, host)) })
	}
	run("tints", pageTints, func(s *setup) {
		s.runner.Speculation = draft.Settings{Kinds: []draft.Kind{draft.Ngram}, Depth: 4, Fixed: true}
	})
	run("tints in Markdown", pageTintsTheRightText)
	run("legend", pageExplainsEverySource)
	run("streaming", pageKeepsSelectionAndFold)
	run("phone in the dark", pageFitsAPhone)
	run("reload", pageOutlastsReload)
	run("reload in mid-reply", pageOutlastsReloadInMidReply)
	run("stored versions", pageOpensWhatIsStored)
	run("full storage", pageWarnsOfFullStorage)
	run("two tabs", pageFollowsOtherTabs)
	run("wrong key", pageAsksForKey, func(s *setup) { s.server.APIKeys = []string{"clé✓"} })
	run("refusals", pageRetriesRefusals)
	run("broken streams", pageRetriesBrokenStreams)
	run("full context", pageExplainsFullContext)
	run("limit on a reply", pageExplainsLimit, func(s *setup) { s.server.Defaults.MaxTokens = 2 })
	run("double click", pageTakesDoubleClickOnce)
	run("waiting", pageShowsWaiting)
	run("IME", pageLeavesEnterToIME)
}

func pageRendersMarkdown(t *testing.T, p *chatPage) {
	p.exchange("**Code** and a list", "# Plan\n3. *one*\n4. `two`\n\n```go\nif a < b {\n\treturn\n}\n```\n\n|a|b|\n|-|-:|\n|1|2\\*3 &lt; 7|")
	assert.Equal(t, []string{"**Code** and a list"}, p.shown(".user"))
	assert.Equal(t, []string{"Plan"}, p.shown(".text h1"))
	assert.Equal(t, []string{"one", "two"}, p.shown(".text ol[start='3'] li :is(em, code)"))
	assert.Equal(t, []string{"if a < b {\n\treturn\n}"}, p.shown(".text pre code"))
	assert.Equal(t, []string{"1", "2*3 < 7"}, p.shown(".text td"))
	assert.Equal(t, "right", p.evaluate(`getComputedStyle($$("td")[1]).textAlign`))
}

func pageKeepsMarkupAsText(t *testing.T, p *chatPage) {
	const markup = `<img src=x onerror="document.title='taken'"><b>bold</b> 😀`
	const scripts = "[a](javascript:alert(1)) [b](data:text/html,x) [c](/metrics) main.py"
	p.exchange(markup, markup+"\n\n"+scripts+"\n\n[site](https://example.com/a) ![cat](https://example.com/cat.png)")
	assert.Equal(t, []string{markup}, p.shown(".user"))
	assert.Equal(t, []string{markup, scripts, "site cat"}, p.shown(".text p"))
	assert.EqualValues(t, 0, p.evaluate(`$$("#log img, #log b").length`))
	assert.Equal(t, []any{"https://example.com/a _blank noopener noreferrer", "https://example.com/cat.png _blank noopener noreferrer"},
		p.evaluate(`$$("#log a").map(a => [a.href, a.target, a.rel].join(" "))`))
}

func pageCopiesCode(t *testing.T, p *chatPage) {
	assert.Equal(t, strings.Contains(p.url, lanHost), p.evaluate(`navigator.clipboard === undefined`))
	code := "echo '<b>' \\\n\n\t" + t.Name()
	p.exchange("Code", "```\nfirst\n```\n```sh\n"+code+"\n```")
	p.click(".code:last-child .copy")
	p.await(`$$(".copy")[1].textContent === "Copied"`)
	p.click("#prompt")
	p.call("Input.dispatchKeyEvent", params{"type": "keyDown", "commands": []string{"paste"}})
	assert.Equal(t, code, p.typed())
}

func pageTints(t *testing.T, p *chatPage) {
	const line = "The rain in Spain stays mainly in the plain."
	p.exchange(line, "**"+line+"**")
	assert.Regexp(t, `^[\d.]+ tokens/s · [\d.]+ tokens per pass · \d+ of \d+`, p.says(".stats"))
	tinted := func() any {
		return p.evaluate(`getComputedStyle($(".text strong [data-source=ngram]")).backgroundColor !== "rgba(0, 0, 0, 0)"`)
	}
	assert.Equal(t, true, tinted())
	assert.Equal(t, []string{"copied from earlier in this chat"}, p.shown("#legend li"))
	p.click("#tints")
	assert.Equal(t, false, tinted())
	p.reload()
	assert.Equal(t, false, tinted())
	assert.Empty(t, p.shown("#legend"))
	p.click("#tints")
	assert.Equal(t, true, tinted())
}

func pageTintsTheRightText(t *testing.T, p *chatPage) {
	// The text between a pair of carets is drafted. Each such text also occurs among the marks before it.
	const reply = "a ^a^\r\n\r\n1. ^1^\n\n[b](http://b.example)^.^ \\*^c^\n\n> ```go\n> ^go^\n> x ^y\n> z^\n> ```\n\n|d|^d^|\n|-|-|\n|^-^|e|"
	events := ""
	for i, text := range strings.Split(reply, "^") {
		events += p.token("content", text, []string{"target", "ngram"}[i%2])
	}
	p.feed() <- events + streamEnd
	p.submit("Hi")
	p.awaitEnd()
	assert.Equal(t, []string{"a", "1", ".", "c", "go", "y", "\n", "z", "d", "-"}, p.shown(".text [data-source]"))
}

func pageExplainsEverySource(t *testing.T, p *chatPage) {
	kinds := []draft.Kind{
		draft.Model, draft.Ngram, draft.Recycle, draft.Suffix, draft.Prediction, draft.Grammar,
		draft.Medusa, draft.Eagle, draft.Eagle3, draft.DFlash, draft.MTP,
	}
	events := p.text("a")
	for _, kind := range append(kinds, "novel") {
		events += p.token("content", "a", string(kind))
	}
	p.feed() <- events + streamEnd
	p.submit("Hi")
	p.awaitEnd()
	legend := p.shown("#legend li")
	require.Len(t, legend, len(kinds)+1)
	for i, kind := range kinds {
		assert.NotEqual(t, "guessed by "+string(kind), legend[i])
	}
	assert.Equal(t, "guessed by novel", legend[len(kinds)])
}

func pageKeepsSelectionAndFold(t *testing.T, p *chatPage) {
	stream := p.feed()
	p.submit("Hi")
	stream <- ": keep-alive\n\n" + p.token("reasoning_content", "Easy", "target")
	p.await(`$(".reasoning").textContent === "Easy"`)
	assert.Empty(t, p.shown(".reasoning"), "reasoning is folded")
	p.click("summary")

	stream <- p.token("reasoning_content", ".", "target") + p.text("A\n\nB\n\n1. first words")
	p.awaitText("ABfirst words")
	p.evaluate(`{ const text = $(".text li p").firstChild; getSelection().setBaseAndExtent(text, 0, text, 5) }`)
	split := p.text(" grow\n\n2")
	stream <- split[:20]
	stream <- split[20:] + ": keep-alive\n\n"
	p.awaitText("ABfirst words grow2")
	stream <- p.text(". second\n\nC\n\nD")
	p.awaitText("ABfirst words growsecondCD")
	assert.Len(t, p.shown(".text ol"), 1)
	stream <- streamEnd
	p.awaitEnd()
	assert.Equal(t, "first", p.evaluate(`getSelection().toString()`))
	assert.Equal(t, []string{"Easy."}, p.shown(".reasoning"))
	assert.Empty(t, p.shown(".error, .retry"))
}

func pageFitsAPhone(t *testing.T, p *chatPage) {
	p.call("Emulation.setDeviceMetricsOverride", params{"width": 320, "height": 600, "deviceScaleFactor": 1, "mobile": false})
	p.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": "dark"}}})
	long := strings.Repeat("w", 60)
	p.exchange(long, long+"\n```\n"+long+"\n```\n|"+long+"|\n|-|")
	assert.Equal(t, []any{0.0, 0.0}, p.evaluate(`$$("html, #log").map(e => e.scrollWidth - e.clientWidth)`))
	assert.Equal(t, true, p.evaluate(`$("#settings").getBoundingClientRect().bottom <= innerHeight`))
	assert.Equal(t, "rgb(255, 255, 255)", p.evaluate(`getComputedStyle($("pre")).color`))
}

func pageOutlastsReload(t *testing.T, p *chatPage) {
	p.exchange("One", "<think>Easy.</think>*First*")
	p.fill("#prompt", "Half a thought")
	before := p.evaluate(`$("#log").innerHTML`)
	p.reload()
	assert.Equal(t, before, p.evaluate(`$("#log").innerHTML`))
	assert.Equal(t, "Easy.", p.evaluate(`$(".reasoning").textContent`))
	assert.Equal(t, "Half a thought", p.typed())
	p.exchange("Two", "Second")
	assert.Equal(t, []string{"One", "*First*", "Two"}, p.sent())

	p.feed()
	p.submit("Three")
	p.click("#clear")
	assert.Empty(t, p.shown("article, #stop"))
	p.reload()
	assert.Empty(t, p.shown("article"))
}

func pageOutlastsReloadInMidReply(t *testing.T, p *chatPage) {
	p.feed() <- p.text("Half")
	p.submit("Hi")
	p.awaitText("Half")
	p.reload()
	assert.Equal(t, []string{"Hi", "Half"}, p.shown(".user, .text"))
	assert.Contains(t, p.says(".error"), "unfinished")
	p.retry("Hi")
}

// retry has the rig answer the last message again, and checks that no trace of the failure is left.
func (p *chatPage) retry(message string) {
	p.t.Helper()
	p.answerWith(nil)
	p.rig.say("Whole")
	p.click(".retry")
	p.awaitEnd()
	assert.Equal(p.t, []string{message, "Whole"}, p.shown(".user, .text, .error, .retry"))
	assert.Equal(p.t, []string{message}, p.sent())
	assert.Equal(p.t, "", p.typed())
	assert.Equal(p.t, "prompt", p.focused())
}

func pageOpensWhatIsStored(t *testing.T, p *chatPage) {
	store := func(text string) {
		p.evaluate(`localStorage["lockstep.chat"] = ` + toJSON(t, text))
		p.reload()
	}
	// Users have this in their browsers: later releases must open it.
	store(`{"version":1,"turns":[{"question":"Hi","reasoning":[["Easy.","target"]],` +
		`"answer":[["Hel","target"],["lo","ngram"]],"state":"done","stats":"seed 1","problem":""}]}`)
	assert.Equal(t, []string{"Hi", "Hello", "lo", "seed 1"}, p.shown(".user, .text, .text span, .stats"))
	assert.Empty(t, p.says("#notice"))

	for _, damaged := range []string{`{"version":1,"tur`, `{"version":1,"turns":[null,{"question":7}]}`} {
		store(damaged)
		assert.Contains(t, p.says("#notice"), "damaged")
		p.exchange("Hi", "Anew")
		assert.Equal(t, damaged, p.evaluate(`localStorage["lockstep.chat.damaged"]`))
		p.reload()
		assert.Equal(t, []string{"Anew"}, p.shown(".text"))
	}

	const later = `{"version":2}`
	store(later)
	p.exchange("Hi", "Unsaved")
	assert.Contains(t, p.says("#notice"), "later release")
	assert.Equal(t, later, p.evaluate(`localStorage["lockstep.chat"]`))
	p.click("#clear")
	assert.EqualValues(t, 0, p.evaluate(`localStorage.length`))
	assert.Empty(t, p.says("#notice"))
}

func pageWarnsOfFullStorage(t *testing.T, p *chatPage) {
	p.exchange("One", "First")
	p.evaluate(`for (let size = 1 << 23; size; size >>= 1) try { localStorage[size] = "x".repeat(size) } catch {}`)
	p.exchange("Two", "Second")
	assert.Equal(t, []string{"First", "Second"}, p.shown(".text"))
	assert.Contains(t, p.says("#notice"), "storage is full")
	p.reload()
	assert.Equal(t, []string{"First"}, p.shown(".text"))
}

func pageFollowsOtherTabs(t *testing.T, p *chatPage) {
	other := p.browser.open(t, p.url)
	p.feed() <- p.text("Half")
	p.submit("One")
	other.awaitText("Half")

	p.answerWith(nil)
	p.rig.say("Second")
	other.submit("Two")
	p.awaitText("Second")
	assert.Equal(t, []string{"One", "Half", "Two"}, p.sent())
	assert.Equal(t, []string{"One", "Half", "Two", "Second"}, p.shown(".user, .text, #stop"))

	other.awaitEnd()
	other.click("#clear")
	p.await(`!$("article")`)
}

func pageAsksForKey(t *testing.T, p *chatPage) {
	p.await(`$("#model").textContent.includes("needs its API key")`)
	p.fill("#key", "wrong")
	p.exchange("Hi", "")
	assert.Equal(t, "The API key is wrong. Correct it below.", p.says(".error"))
	assert.Equal(t, "Hi", p.typed())
	assert.Equal(t, "key", p.focused())
	p.fill("#key", "clé✓")
	p.retry("Hi")
	p.reload()
	p.await(`$("#model").textContent === "tiny"`)
}

func refuseWith(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) }
}

func pageRetriesRefusals(t *testing.T, p *chatPage) {
	for message, refusal := range map[string]http.HandlerFunc{
		"cannot be reached":                 func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"more text than the server accepts": refuseWith(http.StatusRequestEntityTooLarge, "<h1>Too large</h1>"),
		"busy with other requests":          refuseWith(http.StatusTooManyRequests, `{"error":{"code":"queue_full"}}`),
		"answered with error 502":           refuseWith(http.StatusBadGateway, "<h1>Bad gateway</h1>"),
		"could not answer: <b>lost</b>":     refuseWith(http.StatusServiceUnavailable, `{"error":{"message":"<b>lost</b>"}}`),
	} {
		p.answerWith(refusal)
		p.exchange("Hi", "")
		assert.Contains(t, p.says(".error"), message)
		assert.Contains(t, p.says("#status"), message)
		assert.Equal(t, "Hi", p.typed())
		p.retry("Hi")
		p.click("#clear")
	}

	stream := p.feed()
	p.submit("Hi")
	p.fill("#prompt", "Typed meanwhile")
	close(stream)
	p.awaitEnd()
	assert.Equal(t, "Typed meanwhile", p.typed())
	p.answerWith(nil)
	p.exchange("Next", "Yes")
	assert.Equal(t, []string{"Hi", "Next"}, p.shown(".user"), "a message that is not in the box stays on the page")
	assert.Equal(t, []string{"Next"}, p.sent())
}

func pageRetriesBrokenStreams(t *testing.T, p *chatPage) {
	for _, c := range []struct{ ending, message string }{
		{`data: {"error":{"message":"the device is lost"}}` + "\n\n", "unfinished: the device is lost"},
		{`data: {"choi`, "connection broke"},
		{"data: garbled\n\n", "connection broke"},
	} {
		stream := p.feed()
		stream <- p.text("Half") + c.ending
		close(stream)
		p.exchange("Hi", "")
		assert.Equal(t, []string{"Hi", "Half"}, p.shown(".user, .text"))
		assert.Contains(t, p.says(".error"), c.message)

		p.answerWith(refuseWith(http.StatusBadGateway, ""))
		p.click(".retry")
		p.awaitEnd()
		assert.Equal(t, []string{"Hi", "Half"}, p.shown(".user, .text"), "a retry that fails loses nothing")
		p.retry("Hi")
		p.click("#clear")
	}
}

func pageExplainsFullContext(t *testing.T, p *chatPage) {
	tooLong := strings.Repeat("1", 2000)
	p.exchange(tooLong, "")
	assert.Regexp(t, "longer than the model's context.*Shorten the message, or press New chat", p.says(".error"))
	assert.Equal(t, tooLong, p.typed())

	shorter := tooLong[:950]
	p.exchange(shorter, strings.Repeat("2", 100))
	assert.Equal(t, []string{shorter}, p.shown(".user"), "the shortened message replaces the refused one")
	assert.Regexp(t, "^2+$", p.says(".text"))
	assert.Regexp(t, "filled the model's context.*Press New chat", p.says(".error"))

	p.exchange("Go on", "")
	p.click("#clear")
	assert.Equal(t, "Go on", p.typed())
}

func pageExplainsLimit(t *testing.T, p *chatPage) {
	p.exchange("Count", "12345")
	assert.Equal(t, "12", p.says(".text"))
	assert.Contains(t, p.says(".error"), "limit for one reply")
}

func pageTakesDoubleClickOnce(t *testing.T, p *chatPage) {
	p.rig.say("Once")
	release := p.rig.puppet.hold(t)
	p.fill("#prompt", "Hi")
	p.click("#send", func() {})
	assert.Equal(t, "prompt", p.focused())
	release()
	p.awaitEnd()
	assert.Equal(t, []string{"Hi", "Once"}, p.shown(".user, .text, .retry"))
	assert.EqualValues(t, 1, p.requests.Load())

	// A refusal that comes between the clicks puts the message back in the box.
	p.answerWith(refuseWith(http.StatusTooManyRequests, ""))
	p.fill("#prompt", "Again")
	p.click("#send", p.awaitEnd)
	p.awaitEnd()
	assert.EqualValues(t, 2, p.requests.Load())
}

func pageShowsWaiting(t *testing.T, p *chatPage) {
	release := p.rig.puppet.hold(t)
	p.fill("#prompt", "Hi")
	p.click("#send")
	assert.Equal(t, []string{"Waiting for the model…", "Waiting for the model…"}, p.shown(".waiting, #status"))
	assert.Equal(t, "prompt", p.focused())

	eventually(t, "the request arrives", func() bool { return p.requests.Load() == 1 })
	p.call("Input.dispatchKeyEvent", params{"type": "keyDown", "key": "Tab", "windowsVirtualKeyCode": 9})
	assert.Equal(t, "stop", p.focused())
	p.enter()
	p.awaitEnd()
	assert.Equal(t, []string{"stopped", "Retry"}, p.shown(".waiting, .stats, .error, .retry"))
	assert.Equal(t, "prompt", p.focused())
	release()

	stream := p.feed()
	p.click(".retry")
	assert.NotEmpty(t, p.shown(".waiting"))
	stream <- p.text("*Here*")
	p.awaitText("Here")
	assert.Empty(t, p.shown(".waiting"))
	stream <- streamEnd
	p.awaitEnd()
	assert.Equal(t, "Here", p.says("#status"), "a screen reader hears the whole reply once")
}

func pageLeavesEnterToIME(t *testing.T, p *chatPage) {
	p.click("#prompt")
	p.call("Input.imeSetComposition", params{"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
	p.call("Input.dispatchKeyEvent", params{"type": "keyDown", "key": "Enter"})
	p.call("Input.insertText", params{"text": "日本"})
	p.call("Input.dispatchKeyEvent", params{"type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
	assert.Empty(t, p.shown(".user"))
	p.feed()
	p.enter()
	assert.Equal(t, []string{"日本"}, p.shown(".user"))
}
