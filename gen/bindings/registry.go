package main

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An element is any node of vk.xml, whose schema reuses a few attributes throughout.
type element struct {
	XMLName   xml.Name
	API       string    `xml:"api,attr"`
	Name      string    `xml:"name,attr"`
	Category  string    `xml:"category,attr"`
	Alias     string    `xml:"alias,attr"`
	Value     string    `xml:"value,attr"`
	Bit       *int      `xml:"bitpos,attr"`
	Offset    *int64    `xml:"offset,attr"`
	Direction string    `xml:"dir,attr"`
	Extension int64     `xml:"extnumber,attr"`
	Number    string    `xml:"number,attr"`
	Inner     string    `xml:",innerxml"`
	Children  []element `xml:",any"`
}

// find follows a path of tags, leaving out aliases and what only Vulkan SC has.
func (e element) find(path ...string) []element {
	if len(path) == 0 {
		return []element{e}
	}
	var found []element
	for _, child := range e.Children {
		ours := child.API == "" || slices.Contains(strings.Split(child.API, ","), "vulkan")
		if child.XMLName.Local == path[0] && child.Alias == "" && ours {
			found = append(found, child.find(path[1:]...)...)
		}
	}
	return found
}

func (e element) text(tag string) string {
	if found := e.find(tag); len(found) > 0 {
		return found[0].Inner
	}
	return ""
}

var markup = regexp.MustCompile(`(?s)<comment>.*?</comment>|<[^>]*>`)

func (e element) declarations(tag string) []declaration {
	var declarations []declaration
	for _, child := range e.find(tag) {
		declarations = append(declarations, parseDeclaration(markup.ReplaceAllString(child.Inner, "")))
	}
	return declarations
}

func readRegistry(path string) (*api, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name vk.xml with -registry", err)
	}
	var root element
	if err := xml.Unmarshal(data, &root); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	a := newAPI("vk", "Vulkan")
	for _, t := range root.find("types", "type") {
		a.addType(t)
	}
	maps.Copy(a.scalars, map[string]string{
		"uint8_t": "byte", "int32_t": "int32", "uint32_t": "uint32", "uint64_t": "uint64",
		"VkBool32": "uint32", "VkDeviceSize": "uint64", "VkResult": "Result",
	})
	for _, c := range root.find("commands", "command") {
		proto := c.declarations("proto")[0]
		a.commands[proto.name] = command{returns: proto, params: c.declarations("param")}
	}
	for _, group := range root.find("enums") {
		for _, enum := range group.find("enum") {
			a.addEnum(enum, 0)
			if group.Name == "VkResult" {
				a.results = append(a.results, enum.Name)
			}
		}
	}
	for _, addition := range append(root.find("feature"), root.find("extensions", "extension")...) {
		number, _ := strconv.ParseInt(addition.Number, 10, 64) // a core version's enums carry their own
		for _, enum := range addition.find("require", "enum") {
			a.addEnum(enum, number)
		}
	}
	return a, nil
}

func (a *api) addType(t element) {
	name := cmp.Or(t.Name, t.text("name"))
	switch t.Category {
	case "handle":
		a.handles[name] = true
	case "struct":
		a.structs[name] = t.declarations("member")
	case "enum":
		a.scalars[name] = "uint32"
	case "funcpointer":
		a.scalars[name] = "uintptr"
	case "bitmask":
		a.scalars[name] = map[string]string{"VkFlags": "uint32", "VkFlags64": "uint64"}[t.text("type")]
	}
}

func (a *api) addEnum(enum element, extension int64) {
	switch {
	case enum.Bit != nil:
		a.constants[enum.Name] = 1 << *enum.Bit
	case enum.Offset != nil:
		// Each extension owns a thousand values above a billion.
		value := 1e9 + 1000*(cmp.Or(enum.Extension, extension)-1) + *enum.Offset
		if enum.Direction == "-" {
			value = -value
		}
		a.constants[enum.Name] = value
	default:
		if value, err := strconv.ParseInt(enum.Value, 0, 64); err == nil {
			a.constants[enum.Name] = value
		}
	}
}
