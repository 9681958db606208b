package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// client speaks to the hub about one repository.
type client struct {
	settings
	id     string
	notice func(line string)
}

// revision is the state of a repository.
type revision struct {
	commit string
	files  []string
}

var (
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	checksumPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// list finds the commit that a branch, a tag or a commit's name stands for, and its files.
func (c client) list(ctx context.Context, ref string) (revision, error) {
	response, err := c.request(ctx, http.MethodGet, c.address("api/models", c.id, "revision")+"/"+url.PathEscape(ref), "")
	if err != nil {
		return revision{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	if err != nil {
		return revision{}, err
	}
	var info struct {
		Commit string `json:"sha"`
		Files  []struct {
			Name string `json:"rfilename"`
		} `json:"siblings"`
	}
	if json.Unmarshal(text, &info) != nil || !commitPattern.MatchString(info.Commit) {
		return revision{}, fmt.Errorf("the answer from %s is not a list of files; check HF_ENDPOINT, and any proxy or sign-in page in between", c.endpoint.Host)
	}
	if commitPattern.MatchString(ref) && info.Commit != ref {
		return revision{}, fmt.Errorf("%s answered with another commit, %s; check HF_ENDPOINT, since a mirror may have only the latest", c.endpoint.Host, info.Commit)
	}
	r := revision{commit: info.Commit}
	for _, file := range info.Files {
		r.files = append(r.files, file.Name)
	}
	return r, nil
}

// remoteFile is what the hub says of a file before sending it.
type remoteFile struct {
	name, address string
	checksum      string // SHA-256 of a large file, or Git's SHA-1 of a small one
	size          int64
}

func (c client) describe(ctx context.Context, commit, name string) (remoteFile, error) {
	f := remoteFile{name: name, address: c.address(c.id, "resolve", commit, name)}
	var response *http.Response
	err := c.retry(ctx, func(ctx context.Context) (err error) {
		response, err = c.request(ctx, http.MethodHead, f.address, "")
		return err
	})
	if err != nil {
		return f, err
	}
	response.Body.Close()
	// The hub's word, given with a redirect, counts above that of the store behind it.
	tag, size := response.Header.Get("Etag"), response.Header.Get("Content-Length")
	for hop := response; hop != nil; hop = hop.Request.Response {
		tag, size = cmp.Or(hop.Header.Get("X-Linked-Etag"), tag), cmp.Or(hop.Header.Get("X-Linked-Size"), size)
	}
	f.checksum = strings.Trim(strings.TrimPrefix(tag, "W/"), `"`)
	if f.size, err = strconv.ParseInt(size, 10, 64); err != nil || f.size < 0 || !checksumPattern.MatchString(f.checksum) {
		return f, fmt.Errorf("%s gives no size and checksum to verify it by; check HF_ENDPOINT, and any proxy in between", c.endpoint.Host)
	}
	return f, nil
}

// open reads a file from one offset up to another. The body may go on to the file's end, as when a server ignores ranges.
func (c client) open(ctx context.Context, f remoteFile, from, to int64) (body io.ReadCloser, toTheEnd bool, err error) {
	var span string
	if to < f.size {
		span = fmt.Sprintf("bytes=%d-%d", from, to-1)
	} else if from > 0 {
		span = fmt.Sprintf("bytes=%d-", from)
	}
	response, err := c.request(ctx, http.MethodGet, f.address, span)
	if err != nil {
		return nil, false, err
	}
	fromTheStart := response.StatusCode != http.StatusPartialContent
	if fromTheStart {
		_, err = io.CopyN(io.Discard, response.Body, from)
	} else if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", from)) {
		err = errors.New("the server sent another part than was asked for; check any proxy in between")
	}
	if err != nil {
		response.Body.Close()
		return nil, false, endedEarly(err)
	}
	return response.Body, fromTheStart || to == f.size, nil
}

func endedEarly(err error) error {
	if errors.Is(err, io.EOF) {
		return passing{errors.New("the server stopped before the end of the file; run again to resume")}
	}
	return err
}

func (c client) address(parts ...string) string {
	address := *c.endpoint
	address.Path, address.RawPath = strings.TrimSuffix(address.Path, "/")+"/"+strings.Join(parts, "/"), ""
	return address.String()
}

// request asks for a span of bytes, or with none for all. It, and reading the
// body, fail when the server falls silent.
func (c client) request(ctx context.Context, method, address, span string) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	watch := &watchedBody{client: c, ctx: ctx, cancel: cancel}
	watch.timer = time.AfterFunc(c.stall, func() { cancel(fmt.Errorf("no data for %v", c.stall)) })

	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		watch.stop()
		return nil, err
	}
	request.Header.Set("User-Agent", "lockstep")
	request.Header.Set("Accept-Encoding", "identity") // sizes and ranges are of the file itself
	if span != "" {
		request.Header.Set("Range", span)
	}
	response, err := (&http.Client{Transport: c, CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		defer watch.stop()
		return nil, watch.explain(err)
	}
	watch.body, response.Body = response.Body, watch
	if response.StatusCode >= 400 {
		response.Body.Close()
		return nil, c.refusal(response)
	}
	return response, nil
}

// RoundTrip adds the token to each request for the hub itself, and so to no
// redirect that leads to another scheme, host or port.
func (c client) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.token != "" && c.isHub(request.URL) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	return http.DefaultTransport.RoundTrip(request)
}

func (c client) isHub(address *url.URL) bool {
	return address.Scheme == c.endpoint.Scheme && strings.EqualFold(address.Host, c.endpoint.Host)
}

func checkRedirect(request *http.Request, via []*http.Request) error {
	if request.Method == http.MethodHead && request.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse // all is known
	}
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	return nil
}

// watchedBody cancels its request when no bytes have come for too long.
type watchedBody struct {
	client client
	body   io.ReadCloser
	timer  *time.Timer
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.timer.Reset(w.client.stall)
	n, err := w.body.Read(p)
	w.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = w.explain(err)
	}
	return n, err
}

func (w *watchedBody) Close() error {
	defer w.stop()
	return w.body.Close()
}

func (w *watchedBody) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// explain words a failure of the network, without the long signed address.
func (w *watchedBody) explain(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	return passing{fmt.Errorf("the connection to %s failed (%w); check the network and HF_ENDPOINT, then run again to resume",
		w.client.endpoint.Host, cmp.Or(context.Cause(w.ctx), err))}
}
