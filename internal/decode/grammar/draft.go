package grammar

import (
	"net/url"
	"strings"
)

// draft is a version of the specification.
type draft int

const (
	draft3    draft = 3
	draft4    draft = 4
	draft6    draft = 6
	draft7    draft = 7
	draft2019 draft = 2019
	draft2020 draft = 2020
)

// draftOf returns the draft that "$schema" names, or else the latest.
func draftOf(root *value) draft {
	if member := root.members["$schema"]; member != nil {
		for name, d := range map[string]draft{
			"draft-03": draft3, "draft-04": draft4, "draft-06": draft6, "draft-07": draft7,
			"draft/2019-09": draft2019, "draft/2020-12": draft2020,
		} {
			if _, path, _ := strings.Cut(member.text, "://json-schema.org/"); strings.HasPrefix(path, name) {
				return d
			}
		}
	}
	return draft2020
}

// counts reports whether a member of a schema is to be read. Validators differ on formats, on keywords of other
// drafts and on those beside an old $ref. So a schema that must hold is read with them, and one that must fail without.
func (c *compiler) counts(member *value) bool {
	switch {
	case member == nil:
		return false
	case !member.lax || member.key == "$ref" || member.key == "nullable":
		return true
	case c.draft <= draft7 && member.parent.members["$ref"] != nil:
		return false
	case member.key == "dependencies":
		return c.draft <= draft7
	}
	return member.key != "format" && keywords[member.key].since <= c.draft
}

// opposite returns the same subschema, read the other way.
func (c *compiler) opposite(schema *value) *value {
	if c.root.twin == nil {
		c.root.copyLax(nil)
	}
	if schema.twin == nil { // not of the document
		return schema
	}
	return schema.twin
}

func (v *value) copyLax(parent *value) *value {
	v.twin = &value{kind: v.kind, text: v.text, number: v.number, parent: parent, key: v.key, lax: true, twin: v}
	if v.kind == typeObject {
		v.twin.members = make(map[string]*value, len(v.members))
	}
	for _, child := range v.children {
		if v.twin.children = append(v.twin.children, child.copyLax(v.twin)); v.kind == typeObject {
			v.twin.members[child.key] = child.twin
		}
	}
	return v.twin
}

// longestAddress bounds an $id, with those around it.
const longestAddress = 1024

// addresses indexes the subschemas that have an $id or an $anchor.
type addresses struct {
	named map[string]*value
	base  map[*value]*url.URL // of each $ref
}

func (c *compiler) index(v *value, base *url.URL) {
	id := v.members["$id"]
	if c.draft <= draft4 {
		id = v.members["id"]
	}
	if id != nil && id.kind == typeString && (c.draft > draft7 || v.members["$ref"] == nil || v == c.root) {
		if address, err := base.Parse(id.text); err == nil && len(address.String()) <= longestAddress {
			c.name(address.String(), v)
			base, address.Fragment = address, ""
		}
	}
	if anchor := v.members["$anchor"]; anchor != nil {
		c.name(base.String()+"#"+anchor.text, v)
	}
	if member := v.members["$ref"]; member != nil {
		c.addresses.base[member] = base
	}
	for _, child := range v.children {
		c.index(child, base)
	}
}

func (c *compiler) name(address string, v *value) {
	if c.spend(len(address)/16) && c.addresses.named[address] == nil {
		c.addresses.named[address] = v
	}
}

// target returns what a $ref refers to, or nil if that is not in this schema.
func (c *compiler) target(member *value) *value {
	if member.lax {
		if target := c.target(member.twin); target != nil {
			return target.twin
		}
		return nil
	}
	if c.addresses.named == nil {
		top := &url.URL{Scheme: "schema", Path: "/"}
		c.addresses = addresses{map[string]*value{top.String(): c.root}, map[*value]*url.URL{}}
		c.index(c.root, top)
	}
	document, fragment, _ := strings.Cut(member.text, "#")
	address, err := c.addresses.base[member].Parse(document)
	if err != nil || member.kind != typeString {
		return nil
	}
	if fragment != "" && fragment[0] != '/' {
		return c.addresses.named[address.String()+"#"+fragment]
	}
	if resource := c.addresses.named[address.String()]; resource != nil {
		if target := resource.find("#" + fragment); target != nil {
			return target
		}
	}
	return c.root.find(member.text)
}
