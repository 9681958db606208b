package llamacpp

import (
	"math"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// props gives the model's name as its path, since clients show that, and the host's folders are not their business.
func props(x *api.Exchange) error {
	d, vocabulary := x.Defaults, x.Model.Tokenizer()
	defaults := new(request)
	if defaults.Sampling, defaults.MaxTokens, defaults.Stop = d.Sampling, d.MaxTokens, d.Stop; !d.Seeded {
		defaults.Sampling.Seed = randomSeed
	}
	return x.SendJSON(object{
		"default_generation_settings": object{"n_ctx": x.Model.Context(), "params": defaults.settings()},

		"total_slots": x.Model.Parallel(), "model_alias": x.Name, "model_path": x.Name, "build_info": x.Model.Fingerprint(),
		"chat_template": x.Model.TemplateSource(),
		"bos_token":     string(vocabulary.Piece(vocabulary.BOS())), "eos_token": string(vocabulary.Piece(vocabulary.EOS())),
		"modalities": object{"vision": false, "audio": false}, "is_sleeping": false,
		"endpoint_metrics": true, "endpoint_props": false, "endpoint_slots": false,
	})
}

// randomSeed is how llama-server writes -1.
const randomSeed = math.MaxUint32

// settings lists what shapes the reply, under the names by which a request sets it.
func (r *request) settings() object {
	s := r.Sampling
	return object{
		"seed": s.Seed, "temperature": s.Temperature, "samplers": s.OrderNames(),
		"top_k": s.TopK, "top_p": s.TopP, "min_p": s.MinP, "typical_p": s.TypicalP, "top_n_sigma": s.TopNSigma,
		"xtc_probability": s.XTCProbability, "xtc_threshold": s.XTCThreshold,
		"mirostat": s.Mirostat, "mirostat_tau": s.MirostatTau, "mirostat_eta": s.MirostatEta,
		"repeat_penalty": s.RepeatPenalty, "repeat_last_n": s.RepeatLastN,
		"presence_penalty": s.PresencePenalty, "frequency_penalty": s.FrequencyPenalty,
		"dry_multiplier": s.DRYMultiplier, "dry_base": s.DRYBase, "dry_allowed_length": s.DRYAllowedLength,
		"dry_penalty_last_n": s.DRYLastN, "dry_sequence_breakers": append([]string{}, s.DRYBreakers...),
		"logit_bias": biasPairs(s.LogitBias), "ignore_eos": s.IgnoreEOS, "stop": append([]string{}, r.Stop...),
		"n_predict": r.MaxTokens, "max_tokens": r.MaxTokens, "n_probs": r.TopLogprobs, "stream": r.Stream,
	}
}

func biasPairs(biases []turn.Bias) [][2]any {
	pairs := make([][2]any, len(biases))
	for i, bias := range biases {
		if pairs[i] = [2]any{bias.Token, bias.Value}; math.IsInf(bias.Value, -1) {
			pairs[i][1] = false
		}
	}
	return pairs
}
