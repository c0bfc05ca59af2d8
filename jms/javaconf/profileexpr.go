package javaconf

import (
	"errors"
	"regexp"
	"slices"
)

var profileToken = regexp.MustCompile(`[!&|(),]|[^!&|(),\s]+`)

// matchProfiles evaluates an expression such as "prod & (eu | us)". A comma means or.
func matchProfiles(expression string, active []string) (bool, error) {
	p := profileParser{tokens: profileToken.FindAllString(expression, -1), active: active}
	if len(p.tokens) == 0 {
		return true, nil
	}
	holds := p.either()
	if p.malformed || len(p.tokens) > 0 {
		return false, errors.New("the expression in spring.config.activate.on-profile is malformed")
	}
	return holds, nil
}

type profileParser struct {
	tokens, active []string
	malformed      bool
}

func (p *profileParser) accept(token string) bool {
	if len(p.tokens) == 0 || p.tokens[0] != token {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *profileParser) either() bool {
	holds := p.both()
	for p.accept("|") || p.accept(",") {
		holds = p.both() || holds
	}
	return holds
}

func (p *profileParser) both() bool {
	holds := p.operand()
	for p.accept("&") {
		holds = p.operand() && holds
	}
	return holds
}

func (p *profileParser) operand() bool {
	switch {
	case p.accept("!"):
		return !p.operand()
	case p.accept("("):
		holds := p.either()
		p.malformed = !p.accept(")") || p.malformed
		return holds
	case len(p.tokens) == 0 || !profileName.MatchString(p.tokens[0]):
		p.malformed = true
		return false
	}
	name := p.tokens[0]
	p.tokens = p.tokens[1:]
	return slices.Contains(p.active, name)
}
