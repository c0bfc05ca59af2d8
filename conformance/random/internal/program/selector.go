package program

// A Selector is one of a few conditions. Each has its text, for the product,
// and its meaning written out, for the model. The zero value selects everything.
type Selector int

var selectors = [...]struct {
	text    string
	selects func(Message) bool
}{
	{"", func(Message) bool { return true }},
	{"color = 'red'", func(m Message) bool { return m.Color == "red" }},
	{"NOT color = 'red'", func(m Message) bool { return m.Color != "" && m.Color != "red" }},
	{"size > 1", func(m Message) bool { return m.Size > 1 }},
	{"JMSPriority <= 4", func(m Message) bool { return m.Priority <= 4 }},
	{"color IS NULL OR size BETWEEN 1 AND 2", func(m Message) bool { return m.Color == "" || m.Size == 1 || m.Size == 2 }},
}

// Selectors is how many there are.
const Selectors = len(selectors)

func (s Selector) String() string { return selectors[s].text }

// Selects reports whether the condition is true of m.
func (s Selector) Selects(m Message) bool { return selectors[s].selects(m) }
