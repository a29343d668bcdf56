package condition

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// A resource is the whole schema, or a part of it that has an $id. References within it start there.
type resource struct {
	address *url.URL
	root    object
	anchors map[string]object
	dynamic map[string]bool // which anchors are; $recursiveAnchor is the one with no name
}

// A referrer is a rule whose reference is followed once all that it could point to has been read.
type referrer struct {
	rule         *rule
	node         object
	from         *resource
	keyword, ref string
}

// enter makes node the current resource if it is one, and notes its anchors.
func (c *compiler) enter(r *rule, node object) {
	id, _ := node["$id"].(string)
	if old, ok := node["id"].(string); ok && c.schema.dialect == draft4 {
		id = old
	}
	id, anchor, _ := strings.Cut(id, "#")
	if _, overridden := node["$ref"]; id != "" && (!overridden || !c.schema.dialect.isEarly()) || c.within == nil {
		base := &url.URL{Scheme: "schema", Host: "input", Path: "/"}
		if c.within != nil {
			base = c.within.address
		}
		c.keep(1024 + 4*length(id+base.Path))
		address, err := base.Parse(id)
		if err != nil {
			address = base // nothing can refer to it by that name
		}
		c.within = &resource{address: address, root: node, anchors: map[string]object{}, dynamic: map[string]bool{}}
		c.top = cmp.Or(c.top, c.within)
		if c.resources[address.String()] == nil {
			c.resources[address.String()] = c.within
		}
	}
	dynamic, _ := node["$dynamicAnchor"].(string)
	for _, name := range [...]any{anchor, node["$anchor"], dynamic} {
		if name, _ := name.(string); name != "" {
			c.within.anchors[name] = node
		}
	}
	if dynamic != "" || node["$recursiveAnchor"] == true {
		c.within.dynamic[dynamic] = true
		c.dynamicAnchors[dynamic]++
	}
	c.rules[identity(node)] = r
}

func (c *compiler) readReference(r *rule, keyword string, value any) error {
	text, ok := value.(string)
	if !ok {
		return r.malformed(keyword, "a string")
	}
	c.referrers = append(c.referrers, referrer{r, r.node, c.within, keyword, text})
	return nil
}

// link points a rule at what it refers to. Nothing is ever fetched.
func (c *compiler) link(from referrer) (err error) {
	r := from.rule
	target, in, err := c.find(from)
	if err != nil {
		return err
	} else if r.ref != nil {
		return fmt.Errorf("the schema of %s has two kinds of reference", r.place())
	}
	c.schema.refs[identity(from.node)] = target
	if c.schema.dialect.isEarly() { // where $ref overrides the keywords beside it
		*r = rule{parent: r.parent, step: r.step, node: r.node, nullable: r.nullable}
	}
	if node, ok := target.(object); ok && c.rules[identity(node)] != nil {
		r.ref = c.rules[identity(node)]
		return nil
	}
	c.within = in // it lies under a keyword with no meaning here, such as OpenAPI's components
	r.ref, err = c.compile(r, "", target)
	return err
}

func (c *compiler) find(from referrer) (target any, in *resource, err error) {
	c.spend(50 + length(from.ref+from.from.address.Path)/decodedPerStep)
	address, fragment, _ := strings.Cut(from.ref, "#")
	in = from.from
	if address != "" {
		in = nil
		if to, err := from.from.address.Parse(address); err == nil {
			in = c.resources[to.String()]
		}
	}
	fragment, err = url.PathUnescape(fragment)
	if in != nil && err == nil {
		if from.keyword != "$ref" && in.dynamic[fragment] && c.dynamicAnchors[fragment] > 1 {
			in = c.top // the outermost one wins, and only the top is that on every path
			if !in.dynamic[fragment] {
				return nil, nil, fmt.Errorf("the %s %.100q depends on the way by which it is reached", from.keyword, from.ref)
			}
		}
		target = in.follow(fragment)
	}
	if target == nil {
		return nil, nil, fmt.Errorf("the %s %.100q does not point into this schema, as #/$defs/name does", from.keyword, from.ref)
	}
	return target, in, nil
}

// follow returns the schema that an anchor or a JSON Pointer names, or nil.
func (in *resource) follow(fragment string) any {
	if anchored := in.anchors[fragment]; anchored != nil {
		return anchored
	}
	steps := strings.Split(fragment, "/")
	if steps[0] != "" {
		return nil
	}
	var node any = in.root
	isName := false // the step is the name of a property or a definition, and no keyword
	for _, step := range steps[1:] {
		list, _ := node.([]any)
		if i, err := strconv.Atoi(step); err == nil && 0 <= i && i < len(list) {
			node = list[i]
			continue
		} else if !isName && (step == "default" || step == "const" || step == "enum" || step == "examples") { // these hold values
			return nil
		}
		isName = !isName && (holdsNames(step) || step == "$defs" || step == "definitions" || step == "schemas")
		members, _ := node.(object)
		node = members[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]
	}
	return node
}
