package synth

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// shape is a published model's sizes.
type shape struct {
	family                     model.Config
	layers, width, feedForward int
	heads, kvHeads, headDim    int
	tied                       bool
}

var (
	qwen2  = model.Config{Architecture: "qwen2", Vocabulary: 151936, Context: 32768, Epsilon: 1e-6, Rope: model.Rope{Base: 1e6}}
	qwen3  = model.Config{Architecture: "qwen3", Vocabulary: 151936, Context: 40960, Epsilon: 1e-6, Rope: model.Rope{Base: 1e6}}
	llama3 = model.Config{Architecture: "llama", Vocabulary: 128256, Context: 131072, Epsilon: 1e-5, Rope: model.Rope{Base: 5e5}}

	gemma1B, gemma4B = gemma3(32768, 512), gemma3(131072, 1024)

	deltaNet = model.Layer{State: model.State{Kind: model.Recurrent}}
	qwen35   = model.Config{
		Architecture: "qwen35", Vocabulary: 248320, Context: 262144, Epsilon: 1e-6, Rope: model.Rope{Base: 1e7, Still: 96},
		PerLayer:   []model.Layer{deltaNet, deltaNet, deltaNet, {}},
		Recurrence: model.Recurrence{Taps: 4, KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128},
	}

	qwen3MoE = model.Config{
		Architecture: "qwen3moe", Vocabulary: 151936, Context: 40960, Epsilon: 1e-6, Rope: model.Rope{Base: 1e6},
		Mixture: model.Mixture{Experts: 128, Used: 8, FeedForward: 768},
	}
	graniteMoE = model.Config{
		Architecture: "granitemoe", Vocabulary: 49155, Context: 131072, Epsilon: 1e-6, Rope: model.Rope{Base: 1.5e6},
		EmbeddingScale: 12, QueryScale: model.QueryScale{Factor: 1.0 / 64}, BranchScale: 0.22, LogitDivisor: 6,
		Mixture: model.Mixture{Experts: 32, Used: 8, FeedForward: 512},
	}
	gptOSS = model.Config{
		Architecture: "gpt-oss", Vocabulary: 201088, Context: 131072, Epsilon: 1e-5, Rope: model.Rope{Base: 1.5e5},
		PerLayer: []model.Layer{{State: model.State{Window: 128}}, {}},
		Mixture:  model.Mixture{Experts: 32, Used: 4, FeedForward: 2880, Clamped: true},
	}
)

func gemma3(context, window int) model.Config {
	local := model.Layer{State: model.State{Window: window}, Rope: model.Rope{Base: 1e4}}
	return model.Config{
		Architecture: "gemma3", Vocabulary: 262144, Context: context, Epsilon: 1e-6, Rope: model.Rope{Base: 1e6},
		GELU: true, PerLayer: []model.Layer{local, local, local, local, local, {}},
	}
}

var shapes = map[string]shape{
	"qwen2.5-0.5b":  {qwen2, 24, 896, 4864, 14, 2, 64, true},
	"qwen3-0.6b":    {qwen3, 28, 1024, 3072, 16, 8, 128, true},
	"qwen3-1.7b":    {qwen3, 28, 2048, 6144, 16, 8, 128, true},
	"qwen3-4b":      {qwen3, 36, 2560, 9728, 32, 8, 128, true},
	"qwen3.5-4b":    {qwen35, 32, 2560, 9216, 16, 4, 256, true},
	"gemma-3-1b":    {gemma1B, 26, 1152, 6912, 4, 1, 256, true},
	"gemma-3-4b":    {gemma4B, 34, 2560, 10240, 8, 4, 256, true},
	"llama-3.2-1b":  {llama3, 16, 2048, 8192, 32, 8, 64, true},
	"llama-3.2-3b":  {llama3, 28, 3072, 8192, 24, 8, 128, true},
	"llama-3.1-8b":  {llama3, 32, 4096, 14336, 32, 8, 128, false},
	"llama-3.1-70b": {llama3, 80, 8192, 28672, 64, 8, 128, false},

	"granite-3.1-1b-a400m": {graniteMoE, 24, 1024, 512, 16, 8, 64, true},
	"qwen3-30b-a3b":        {qwen3MoE, 48, 2048, 6144, 32, 4, 128, false},
	"gpt-oss-20b":          {gptOSS, 24, 2880, 2880, 64, 8, 64, false},
}

// fewerLayers matches a name such as "qwen3-30b-a3b-8l".
var fewerLayers = regexp.MustCompile(`^(.*)-(\d+)l$`)

func findShape(name string) (shape, error) {
	cut := fewerLayers.FindStringSubmatch(name)
	if cut != nil {
		name = cut[1]
	}
	s, ok := shapes[name]
	if !ok {
		return s, fmt.Errorf("unknown shape %q; use one of %s", name, strings.Join(Shapes(), ", "))
	}
	if cut != nil {
		layers, err := strconv.Atoi(cut[2])
		least := max(1, 1+slices.IndexFunc(s.family.PerLayer, func(l model.Layer) bool { return l.Kind != model.Recurrent }))
		if err != nil || layers < least || layers > s.layers {
			return s, fmt.Errorf("the shape %s cannot be cut to %s layers; use from %d to %d", name, cut[2], least, s.layers)
		}
		s.layers = layers
	}
	return s, nil
}

// Shapes lists the names that Shape knows.
func Shapes() []string { return slices.Sorted(maps.Keys(shapes)) }

// Shape returns a random model with a published model's sizes, given a name
// such as "qwen3-0.6b:Q8_0". The suffix is Q4_K_M, which is the default, any one
// format, or MXFP4_MOE for a mixture. A name that ends in "-8l" keeps only 8 layers.
func Shape(spec string) (*model.Model, error) {
	c, o, err := parseShape(spec)
	if err != nil {
		return nil, err
	}
	m := New(c, o)
	if model.Families[c.Architecture].MTP {
		m.MTPLayers = 1
	}
	return m, nil
}

func parseShape(spec string) (c model.Config, o Options, err error) {
	name, suffix, hasSuffix := strings.Cut(spec, ":")
	s, err := findShape(strings.ToLower(name))
	if err != nil {
		return c, o, err
	}
	o = Options{Formats: Q4KM, Tied: s.tied}
	if strings.EqualFold(suffix, "MXFP4_MOE") && s.family.Mixture.Experts > 0 {
		o.Formats = mxfp4MoE
	} else if hasSuffix && !strings.EqualFold(suffix, "Q4_K_M") {
		format, ok := quant.Parse(suffix)
		if !ok {
			return c, o, fmt.Errorf("unknown format %q in the shape %s; use Q4_K_M, MXFP4_MOE for a mixture, or one of %v", suffix, spec, quant.All)
		}
		o.Formats = Uniform(format)
	}
	c = s.family
	c.Layers, c.Width, c.FeedForward = s.layers, s.width, s.feedForward
	c.Heads, c.KVHeads, c.HeadDim = s.heads, s.kvHeads, s.headDim
	if c.GELU {
		c.EmbeddingScale = float32(math.Sqrt(float64(c.Width)))
	}
	return c, o, nil
}
