package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// refusal explains an answer of 400 or above, by the hub's error code where it gives one.
func (c client) refusal(response *http.Response) error {
	status, code, message := response.StatusCode, response.Header.Get("X-Error-Code"), response.Header.Get("X-Error-Message")
	answer := fmt.Sprintf("%s answered %d %s", response.Request.URL.Host, status, http.StatusText(status))
	if message != "" {
		answer += fmt.Sprintf(": %.300q", message)
	}
	explain := func(cause, cure string) error { return fmt.Errorf("%s (%s); %s", cause, answer, cure) }
	switch {
	case code == "GatedRepo" && c.token != "":
		return explain("the repository is gated", "accept its terms on its page, with the account that HF_TOKEN belongs to")
	case code == "GatedRepo":
		return explain("the repository is gated", "accept its terms on its page, and set HF_TOKEN")
	case code == "RevisionNotFound":
		return explain("the repository has no such revision", "put a branch, a tag or a commit after the @")
	case code == "EntryNotFound":
		return explain("the repository has no such file", "check HF_ENDPOINT, since a mirror may list files that it lacks")
	case code == "EgressLimitReached":
		return explain("the account has used up its allowance of downloads", "wait for it to be renewed, or use another HF_TOKEN")
	case code == "DisabledRepo", strings.Contains(message, "resource is disabled"):
		return explain("the hub has disabled the repository", "name another")
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= 500:
		return busy(answer, askedWait(response))
	case code == "" && !c.isHub(response.Request.URL):
		return explain("the store behind the hub refused the file", "run again, and check any proxy or firewall in between")
	case status == http.StatusUnauthorized && strings.HasPrefix(message, "Invalid credentials"):
		return explain("the hub does not accept the token", "renew or remove HF_TOKEN, or the token file")
	case code == "RepoNotFound", status == http.StatusUnauthorized, status == http.StatusNotFound:
		// The hub does not tell a stranger a private repository from a missing one.
		return explain("not found on disk or on the hub", "check the name, and for a private repository set a valid HF_TOKEN")
	case status == http.StatusForbidden:
		return explain("access is denied", "check the permissions of HF_TOKEN, and any proxy or firewall in between")
	}
	return fmt.Errorf("%s; check HF_ENDPOINT", answer)
}

// spentLimit matches a RateLimit header that has no request left, and the seconds until it has.
var spentLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// askedWait is the longest wait that a response's headers ask for, or zero.
func askedWait(response *http.Response) time.Duration {
	seconds := func(text string) time.Duration {
		n, _ := strconv.ParseUint(text, 10, 32) // zero if it is no number, and the greatest if it is too large
		return time.Duration(n) * time.Second
	}
	header := response.Header
	wait := seconds(header.Get("Retry-After"))
	if until, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		now, err := http.ParseTime(header.Get("Date")) // the server's clock, since ours may be off
		if err != nil {
			now = time.Now().Truncate(time.Second)
		}
		wait = until.Sub(now)
	}
	if match := spentLimit.FindStringSubmatch(header.Get("Ratelimit")); match != nil && response.StatusCode == http.StatusTooManyRequests {
		wait = max(wait, seconds(match[1]))
	}
	return max(wait, 0)
}

// passing marks a failure that another try may not meet.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

// waitError is an answer that says when to try again.
type waitError struct {
	answer string
	wait   time.Duration
}

func (e waitError) Error() string {
	return fmt.Sprintf("%s, and asks for a wait of %v; try again after that", e.answer, e.wait)
}

func busy(answer string, wait time.Duration) error {
	if wait > 0 {
		return passing{waitError{answer, wait}}
	}
	return passing{fmt.Errorf("%s; try again later", answer)}
}

const attempts = 4

// retry repeats try while it fails in a way that may pass. The pauses grow, or are as long as the hub asks.
func (c client) retry(ctx context.Context, try func(context.Context) error) error {
	for attempt := 0; ; attempt++ {
		err := try(ctx)
		if _, mayPass := errors.AsType[passing](err); !mayPass {
			return err
		}
		asked, hasAsked := errors.AsType[waitError](err)
		switch last := attempt == attempts-1; {
		case hasAsked && (last || asked.wait > c.patience):
			return asked // no longer passing, so that no caller tries again sooner
		case last:
			return err
		case hasAsked:
			c.notice(fmt.Sprintf("%s; waiting %v, as it asks", asked.answer, asked.wait))
		}
		if err := sleep(ctx, c.backoff<<attempt+asked.wait); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
