package api

import "github.com/lockstep/lockstep/internal/app/turn"

// SetSchema reads the JSON schema that the answer must satisfy.
func (r *Request) SetSchema(v Value) error {
	if r.Schema != nil {
		return v.Refuse("this is the request's second schema; give one")
	}
	if len(v.Raw) > turn.MaxSchemaBytes {
		return v.Refuse("the schema is larger than the limit of %d KiB", turn.MaxSchemaBytes>>10)
	}
	r.Schema = v.Raw
	return nil
}

// AnyObject is the schema of OpenAI's JSON mode.
const AnyObject = `{"type":"object"}`

// SetResponseFormat reads the response_format of OpenAI's chat API.
func (r *Request) SetResponseFormat(v Value) error {
	var kind string
	schemas := 0
	setSchema := func(v Value) error {
		schemas++
		return r.SetSchema(v)
	}
	err := v.Object(Fields{
		"type":   OneOf(&kind, "text", "json_object", "json_schema"),
		"schema": setSchema, // where llama.cpp has it
		"json_schema": Nested(Fields{
			"schema":      setSchema,
			"name":        new(string),
			"strict":      new(bool), // a schema always holds
			"description": Ignored("the model does not see the schema; describe the reply in a message"),
		}),
	})
	switch {
	case err != nil:
		return err
	case kind == "":
		return Invalid(v.Path+".type", "is missing; use text, json_object or json_schema")
	case kind == "json_schema" && schemas == 0:
		return Invalid(v.Path+".json_schema.schema", "is missing; give a schema, or use the type json_object")
	case kind == "text" && schemas > 0:
		return Invalid(v.Path+".type", "is text, but there is a schema; use json_schema")
	case kind == "json_object" && r.Schema == nil:
		r.Schema = []byte(AnyObject)
	}
	return nil
}
