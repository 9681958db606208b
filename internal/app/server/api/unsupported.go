package api

// unsupported lists the fields of other servers that would change the result if they were honoured. Unlike unknown
// ones they are refused, but for the values that turn them off.
var unsupported = func() Fields {
	const (
		useSchema = "grammars are not supported; give a JSON schema"
		noSampler = "this sampler is not supported; leave it out"
	)
	fields := Fields{}
	for _, group := range []struct {
		advice  string
		neutral []string
		names   []string
	}{
		{useSchema, []string{`""`, `[]`, `{}`}, []string{
			"grammar", "grammar_string", "guided_grammar", "guided_regex", "guided_choice", "guided_json", "structured_outputs",
			"structural_tag", "regex", "ebnf",
		}},
		{noSampler, []string{`0`}, []string{
			"dynatemp_range", "top_a", "smoothing_factor", "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "no_repeat_ngram_size",
		}},
		{noSampler, []string{`1`}, []string{"tfs", "tfs_z", "length_penalty", "guidance_scale", "encoder_repetition_penalty", "num_beams"}},
		{noSampler, []string{`0`, `1`}, []string{"min_keep"}},
		{noSampler, []string{`-1`}, []string{"adaptive_target"}},
		{noSampler, []string{`false`}, []string{"use_beam_search", "dynamic_temperature"}},
		{"a least length is not supported; see ignore_eos", []string{`0`}, []string{"min_tokens", "min_length"}},
		{"this is not supported; use stop or logit_bias", []string{`[]`, `""`}, []string{
			"stop_token_ids", "allowed_token_ids", "bad_words", "banned_strings", "custom_token_bans", "logits_processors",
		}},
		{"a stop string is never part of the reply", []string{`false`}, []string{"include_stop_str_in_output"}},
		{"a prompt is never cut; shorten it yourself", nil, []string{"truncate_prompt_tokens"}},
		{"adapters are not supported; merge one into the model", []string{`[]`, `""`}, []string{"lora", "lora_path"}},
		{"a request cannot replace the template; start the server with --chat-template-file", []string{`""`}, []string{"chat_template"}},
		{`score a prompt on /v1/completions, with "echo" and "logprobs"`, nil, []string{"prompt_logprobs"}},
		{"this server reads and writes only text", []string{`[]`}, []string{"audio", "images", "image_data", "multimodal_data", "prompt_embeds"}},
		{"this server writes only text", []string{`["text"]`}, []string{"modalities"}},
		{"this server runs no tools of its own; offer functions, and run them yourself", []string{`[]`}, []string{"web_search_options", "mcp_servers"}},
	} {
		for _, name := range group.names {
			fields[name] = Unsupported(group.advice, group.neutral...)
		}
	}
	return fields
}()
