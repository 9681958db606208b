package lockstep

import (
	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/file/hub"
)

// Option changes how [Open] loads a model. Each matches a flag of the command
// line, by which errors name it.
type Option func(*settings)

type settings struct {
	runner.Config
	drafters      string
	modelDefaults bool
}

func configure(name string, options []Option) (s settings, err error) {
	s = settings{Config: runner.Config{Model: name}}
	for _, option := range options {
		option(&s)
	}
	s.Speculation.Kinds, err = draft.ParseKinds(s.drafters)
	return s, err
}

// WithDraft adds a draft model or a draft head, named as for [Open] (-md). With
// "auto" it fetches the one that is known for the model, and goes on without if it cannot.
func WithDraft(name string) Option { return func(s *settings) { s.Draft = name } }

// Speculation bounds what the controller may do. Its zero value sets no bound.
type Speculation struct {
	Drafters string // "auto", "none", or a list such as "draft,ngram" (--spec-type)
	Depth    int    // the greatest depth of a draft tree (--draft)
	Width    int    // the most children of a node (--draft-width)
	Fixed    bool   // always draft that much, whatever it costs (--draft-fixed)
}

// WithSpeculation bounds speculation, or turns it off.
func WithSpeculation(bounds Speculation) Option {
	return func(s *settings) {
		s.drafters = bounds.Drafters
		s.Speculation = draft.Settings{Depth: bounds.Depth, Width: bounds.Width, Fixed: bounds.Fixed}
	}
}

// WithDraftCache starts from the timings and the drafts that earlier runs have kept in the user's cache
// folder, as the command line does, and has [Model.Close] add to them. They hold traces of the replies to
// requests without a CacheSalt. Without this option no draft is read from disk, or written there.
func WithDraftCache() Option { return func(s *settings) { s.DraftCache = true } }

// WithContext sets the most tokens of a prompt and its reply (-c). The default
// is the model's own, cut to what fits.
func WithContext(tokens int) Option { return func(s *settings) { s.Context = tokens } }

// WithParallel sets how many requests run at once (-np); the rest wait. The default is 8.
func WithParallel(requests int) Option { return func(s *settings) { s.Parallel = requests } }

// WithThreads sets the number of CPU threads (-t). The default follows the CPU quota.
func WithThreads(threads int) Option { return func(s *settings) { s.Device.Threads = threads } }

// WithDevice chooses where the model runs (--device), such as "cpu:avx2" or "vulkan:0".
// A GPU needs [WithGPU] too.
func WithDevice(name string) Option { return func(s *settings) { s.Device.Device = name } }

// WithGPU adds Vulkan and OpenCL to the devices. Its only argument is the Open
// function of package accel, which a program for CPUs alone then need not link:
//
//	lockstep.WithGPU(accel.Open)
func WithGPU(open device.Opener) Option { return func(s *settings) { s.Open = open } }

// WithCPUMoE keeps all the experts of a mixture on the CPU, while the rest of each layer runs on a GPU (--cpu-moe).
func WithCPUMoE() Option { return WithCPUMoELayers(device.AllLayers) }

// WithCPUMoELayers does so for the first layers only (--n-cpu-moe). By default, as few stay as need be.
func WithCPUMoELayers(layers int) Option { return func(s *settings) { s.Device.CPUExperts = &layers } }

// WithChatTemplate replaces the model's chat template by the Jinja in a file (--chat-template-file).
func WithChatTemplate(path string) Option { return func(s *settings) { s.TemplateFile = path } }

// WithModelDefaults gives requests without a Sampling the one that the model's files recommend (--model-defaults).
func WithModelDefaults() Option { return func(s *settings) { s.modelDefaults = true } }

// WithOffline uses only what is in the Hugging Face cache already (--offline).
func WithOffline() Option { return func(s *settings) { s.Offline = true } }

// WithProgress reports on downloads, in bytes.
func WithProgress(report func(file string, done, total int64)) Option {
	if report == nil {
		return func(s *settings) { s.Progress = nil }
	}
	return func(s *settings) { s.Progress = func(p hub.Progress) { report(p.File, p.Done, p.Total) } }
}

// WithNotices receives the lines that the command line would print as warnings.
// The function may be called from another goroutine, and should return promptly.
func WithNotices(notice func(line string)) Option { return func(s *settings) { s.Notice = notice } }
