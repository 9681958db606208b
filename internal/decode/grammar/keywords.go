package grammar

import (
	"math/big"
	"slices"
	"strings"
)

// keyword describes a supported keyword.
type keyword struct {
	about types  // the values that it constrains, or none if it combines schemas
	takes types  // what its own value may be
	usage string // the same, in words
	since draft
}

const (
	aSchema  = "a schema"
	aCount   = "a whole number, 0 or more"
	aNumber  = "a number"
	aStep    = "a number above 0"
	schemas  = "an object of schemas"
	typeRule = typeObject | typeBoolean // what a schema may be
)

var keywords = map[string]keyword{
	"type":  {typeAny, typeString | typeArray, "null, boolean, integer, number, string, array or object, or a list of those", 0},
	"enum":  {typeAny, typeArray, "a list", 0},
	"const": {typeAny, typeAny, "", draft6},

	"minimum":          {typeNumber, typeNumber, aNumber, 0},
	"maximum":          {typeNumber, typeNumber, aNumber, 0},
	"exclusiveMinimum": {typeNumber, typeNumber | typeBoolean, aNumber, 0},
	"exclusiveMaximum": {typeNumber, typeNumber | typeBoolean, aNumber, 0},
	"multipleOf":       {typeNumber, typeNumber, aStep, 0},

	"minLength": {typeString, typeInteger, aCount, 0},
	"maxLength": {typeString, typeInteger, aCount, 0},
	"pattern":   {typeString, typeString, "a string", 0},
	"format":    {typeString, typeString, "a string", 0},

	"items":           {typeArray, typeRule | typeArray, aSchema, 0},
	"additionalItems": {typeArray, typeRule, aSchema, 0},
	"prefixItems":     {typeArray, typeArray, "a list of schemas", draft2020},
	"minItems":        {typeArray, typeInteger, aCount, 0},
	"maxItems":        {typeArray, typeInteger, aCount, 0},
	"uniqueItems":     {typeArray, typeBoolean, "true or false", 0},
	"contains":        {typeArray, typeRule, aSchema, draft6},
	"minContains":     {typeArray, typeInteger, aCount, draft2019},
	"maxContains":     {typeArray, typeInteger, aCount, draft2019},

	"properties":           {typeObject, typeObject, schemas, 0},
	"patternProperties":    {typeObject, typeObject, schemas, 0},
	"additionalProperties": {typeObject, typeRule, aSchema, 0},
	"propertyNames":        {typeObject, typeRule, aSchema, draft6},
	"required":             {typeObject, typeArray, "a list of names", 0},
	"minProperties":        {typeObject, typeInteger, aCount, 0},
	"maxProperties":        {typeObject, typeInteger, aCount, 0},

	"$ref":                  {takes: typeAny},
	"allOf":                 {takes: typeAny},
	"anyOf":                 {takes: typeAny},
	"oneOf":                 {takes: typeAny},
	"nullable":              {takes: typeAny},
	"not":                   {0, typeRule, aSchema, 0},
	"if":                    {0, typeRule, aSchema, draft7},
	"then":                  {0, typeRule, aSchema, draft7},
	"else":                  {0, typeRule, aSchema, draft7},
	"dependencies":          {0, typeObject, "an object of schemas or of lists of names", 0},
	"dependentRequired":     {0, typeObject, "an object of lists of names", draft2019},
	"dependentSchemas":      {0, typeObject, schemas, draft2019},
	"unevaluatedItems":      {0, typeRule, aSchema, draft2019},
	"unevaluatedProperties": {0, typeRule, aSchema, draft2019},
}

var (
	unsupported  = []string{"$dynamicRef", "$recursiveRef"}
	onlyInDraft3 = []string{"disallow", "divisibleBy", "extends"}
)

var typeNames = map[string]types{
	"null": typeNull, "boolean": typeBoolean, "integer": typeInteger, "number": typeNumber,
	"string": typeString, "array": typeArray, "object": typeObject,
}

var annotations = []string{
	"$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "contentSchema", "id",
	"$comment", "$defs", "$id", "$schema", "contentEncoding", "contentMediaType", "default", "definitions",
	"deprecated", "description", "discriminator", "example", "examples", "readOnly", "title", "writeOnly",
}

// annotationFormats say how a program stores a value, not how it is written.
var annotationFormats = []string{
	"binary", "decimal", "directory-path", "double", "file-path", "float", "int32", "int64", "password", "path",
}

// patternFormats are the names that zod gives to the patterns which it writes beside them.
var patternFormats = []string{
	"base64", "base64url", "cidrv4", "cuid", "cuid2", "e164", "ends_with", "hex", "lowercase", "nanoid", "starts_with",
	"ulid", "uppercase",
}

// isInert reports whether a member of a schema rules nothing out.
func isInert(member *value) bool {
	switch member.key {
	case "format":
		return member.kind == typeString && (slices.Contains(annotationFormats, member.text) ||
			slices.Contains(patternFormats, member.text) && member.parent.members["pattern"] != nil)
	case "uniqueItems":
		return member.isBoolean(false)
	case "propertyNames":
		return string(member.spell(nil)) == `{"type":"string"}`
	}
	return slices.Contains(annotations, member.key) || strings.HasPrefix(member.key, "x-")
}

// accepts reports whether member's value is one that the keyword can take.
func (k keyword) accepts(member *value) bool {
	switch {
	case member.kind&k.takes == 0:
		return false
	case member.key == "type":
		return declaredTypes(member) != 0
	case member.key == "required":
		return isNames(member)
	case k.usage == aStep:
		return member.number != nil && member.number.Sign() > 0
	case k.usage == aCount:
		return member.number.Sign() >= 0
	case k.usage == aNumber:
		return member.kind == typeBoolean || member.number != nil
	}
	return true
}

func isNames(list *value) bool { return len(ofKind(list.children, typeString)) == len(list.children) }

// declaredTypes reads "type", and returns no types if it has an unknown one.
func declaredTypes(member *value) types {
	if member.kind == typeString {
		return typeNames[member.text]
	}
	var all types
	for _, name := range member.children {
		if name.kind != typeString || typeNames[name.text] == 0 {
			return 0
		}
		all |= typeNames[name.text]
	}
	return all
}

// count reads a keyword that takes aCount.
func count(member *value, otherwise int32) int32 {
	if member == nil {
		return otherwise
	}
	if n := member.number; n.Cmp(big.NewRat(unbounded, 1)) < 0 {
		return int32(n.Num().Int64())
	}
	return unbounded
}
