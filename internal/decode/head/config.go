package head

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/model"
)

// settings is what an EAGLE's config.json or GGUF metadata says.
type settings struct {
	layer model.Config

	// For EAGLE-3:
	switches
	targetWidth        int   // zero is the head's own
	taps               []int // inputs of layers; none is the usual three
	normKept, normTaps bool  // the taps are normed together, or each alone
}

// wrapping is the keys that all heads with layers may have in config.json.
type wrapping struct {
	Speculator  string                     `json:"speculators_model_type"`
	Layer       map[string]json.RawMessage `json:"transformer_layer_config"` // or else the whole file
	TargetWidth int                        `json:"target_hidden_size"`
}

func (l *loader) configPath() string { return filepath.Join(l.Folder, "config.json") }

// readJSON reads config.json into keys, of which w is a part. It refuses a head of speculators that has another type.
func (l *loader) readJSON(keys any, w *wrapping, types ...string) error {
	path := l.configPath()
	err := textfile.ReadJSON(path, keys)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing; put the head's config.json beside its weights", path)
	}
	if err == nil && w.Layer == nil {
		err = textfile.ReadJSON(path, &w.Layer)
	}
	switch {
	case err != nil:
		return err
	case w.Layer == nil:
		return fmt.Errorf("%s is not a JSON object; download it again", path)
	case w.Speculator != "" && !slices.Contains(types, w.Speculator):
		return fmt.Errorf("%s: speculators_model_type %.80q is not supported; with these tensors it must be %s", path, w.Speculator, strings.Join(types, " or "))
	}
	return nil
}

// layers reads the settings of the head's layers, as those of a model_type.
func (w wrapping) layers(path, modelType string) (model.Config, error) {
	w.Layer["model_type"] = json.RawMessage(strconv.Quote(modelType))
	text, err := json.Marshal(w.Layer)
	if err != nil {
		return model.Config{}, fmt.Errorf("%s: %w", path, err)
	}
	folder, err := model.ParseConfig(path, string(text))
	return folder.Config, err
}

// jsonConfig is the keys that trainers add to a Llama's config.json.
type jsonConfig struct {
	wrapping
	Classes   []string `json:"architectures"`
	Inputs    []int    `json:"eagle_aux_hidden_state_layer_ids"`
	SpecForge struct {
		Outputs []int `json:"eagle_aux_hidden_state_layer_ids"`
	} `json:"eagle_config"`

	NormResidual bool  `json:"norm_before_residual"`
	NormKept     bool  `json:"norm_before_fc"`
	NormTaps     bool  `json:"fc_norm"`
	NormOutput   *bool `json:"norm_output"`
}

func (l *loader) readConfig() (s settings, err error) {
	if l.GGUF != nil {
		return s, fmt.Errorf("%s: EAGLE-1 and EAGLE-2 do not come as GGUF; name the head's folder", l.Path)
	}
	var j jsonConfig
	if err := l.readJSON(&j, &j.wrapping, string(KindEagle3)); err != nil {
		return s, err
	}

	// Trainers build Llama layers whatever the type says. The tensors tell of biases and norms.
	// Mistral's type is Llama's with a window, which refuseWindow can then name.
	s = j.settings()
	s.layer, err = j.layers(l.configPath(), "mistral")
	return s, cmp.Or(err, s.refuseWindow(l.configPath()))
}

// refuseWindow fails if the head has a window of its own. Its target may have one.
func (s settings) refuseWindow(path string) error {
	for _, layer := range s.layer.PerLayer {
		if layer.Window > 0 {
			return fmt.Errorf("%s: a draft head with a sliding window (sliding_window %d) is not supported; use one with full attention", path, layer.Window)
		}
	}
	return nil
}

func (j jsonConfig) settings() settings {
	s := settings{targetWidth: j.TargetWidth, taps: j.Inputs, normKept: j.NormKept, normTaps: j.NormTaps}
	if j.Inputs == nil {
		for _, layer := range j.SpecForge.Outputs {
			s.taps = append(s.taps, layer+1)
		}
	}
	s.normedResidual = j.NormResidual
	switch {
	case j.NormOutput == nil:
	case slices.Contains(j.Classes, "LlamaForCausalLMEagle3") && j.Speculator == "" && j.Inputs == nil:
		s.rawLogits = !*j.NormOutput // SpecForge has its own meaning for the key
	default:
		s.normedState = *j.NormOutput
	}
	return s
}

// readMetadata reads llama.cpp's architecture eagle3.
func (l *loader) readMetadata() (s settings, err error) {
	const prefix = string(KindEagle3)
	if architecture, _ := l.GGUF.String("general.architecture"); architecture != prefix {
		return s, fmt.Errorf("%s has the architecture %.80q, not %s; use an EAGLE-3 head", l.Path, architecture, prefix)
	}
	vocabulary, err1 := gguf.Or(l.GGUF.Int, prefix+".vocab_size", l.target.Vocabulary)
	width, err2 := gguf.Or(l.GGUF.Int, prefix+".target_hidden_size", 0)
	taps, err3 := l.GGUF.Ints(prefix + ".target_layers")
	normResidual, err4 := gguf.Or(l.GGUF.Bool, prefix+".norm_before_residual", false)
	normKept, err5 := gguf.Or(l.GGUF.Bool, prefix+".norm_before_fc", false)
	if err := cmp.Or(err1, err2, err3, err4, err5); err != nil {
		return s, fmt.Errorf("%s: %w; convert the head again", l.Path, err)
	}
	s = settings{switches: switches{normedResidual: normResidual}, targetWidth: width, taps: taps, normKept: normKept}
	s.layer, err = l.GGUFConfig("llama", prefix, cmp.Or(l.rows(model.EmbeddingName.GGUF+".weight"), vocabulary))
	return s, cmp.Or(err, s.refuseWindow(l.Path))
}
