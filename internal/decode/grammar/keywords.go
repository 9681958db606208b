package grammar

import (
	"math/big"
	"slices"
	"strings"
)

// keyword describes a supported keyword that constrains one value directly.
type keyword struct {
	about types  // the values that it constrains
	takes types  // what its own value may be
	usage string // the same, in words
}

const (
	aSchema = "a schema"
	aCount  = "a whole number, 0 or more"
	aNumber = "a number"
)

var keywords = map[string]keyword{
	"type":  {typeAny, typeString | typeArray, "null, boolean, integer, number, string, array or object, or a list of those"},
	"enum":  {typeAny, typeArray, "a list"},
	"const": {typeAny, typeAny, ""},

	"minimum":          {typeNumber, typeNumber, aNumber},
	"maximum":          {typeNumber, typeNumber, aNumber},
	"exclusiveMinimum": {typeNumber, typeNumber | typeBoolean, aNumber},
	"exclusiveMaximum": {typeNumber, typeNumber | typeBoolean, aNumber},

	"minLength": {typeString, typeInteger, aCount},
	"maxLength": {typeString, typeInteger, aCount},
	"pattern":   {typeString, typeString, "a string"},
	"format":    {typeString, typeString, "a string"},

	"items":           {typeArray, typeObject | typeBoolean | typeArray, aSchema},
	"additionalItems": {typeArray, typeObject | typeBoolean, aSchema},
	"prefixItems":     {typeArray, typeArray, "a list of schemas"},
	"minItems":        {typeArray, typeInteger, aCount},
	"maxItems":        {typeArray, typeInteger, aCount},

	"properties":           {typeObject, typeObject, "an object of schemas"},
	"required":             {typeObject, typeArray, "a list of names"},
	"additionalProperties": {typeObject, typeObject | typeBoolean, aSchema},
}

var typeNames = map[string]types{
	"null": typeNull, "boolean": typeBoolean, "integer": typeInteger, "number": typeNumber,
	"string": typeString, "array": typeArray, "object": typeObject,
}

var annotations = []string{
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
		return !slices.ContainsFunc(member.children, func(name *value) bool { return name.kind != typeString })
	case k.usage == aCount:
		return member.number.Sign() >= 0
	case k.usage == aNumber:
		return member.kind == typeBoolean || member.number != nil
	}
	return true
}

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
