package turn

// TemplateSource is the chat template as it was written, or empty if the model has none.
func (m *Model) TemplateSource() string {
	if m.runner.Template == nil {
		return ""
	}
	return m.runner.Template.Source()
}

// HasEfforts reports whether the model always reasons, with an Effort of low, medium or high.
func (m *Model) HasEfforts() bool {
	return m.runner.Template != nil && m.runner.Template.Format().Channels.Known()
}
