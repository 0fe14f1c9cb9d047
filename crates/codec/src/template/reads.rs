//! Which columns a template names, found without running it.

use brooklet_core::data::{Text, Value};
use indexmap::IndexSet;

use super::ast::{Expr, Form, Node, ROOT, Slot};

#[derive(Debug, Default)]
pub struct Reads {
    /// As in `{{.temp}}`: the template expects one row.
    pub of_input: IndexSet<Text>,
    /// As in `{{range .}}{{.temp}}{{end}}`: the template expects an array of rows.
    pub of_elements: IndexSet<Text>,
}

#[derive(Clone, Copy)]
enum Origin {
    Input,
    Element,
    Other,
}

impl Reads {
    pub(super) fn of(nodes: &[Node], slots: usize) -> Self {
        let mut walk = Walk { reads: Self::default(), origins: vec![Origin::Other; slots] };
        walk.origins[ROOT] = Origin::Input;
        walk.nodes(nodes);
        walk.reads
    }
}

struct Walk {
    reads: Reads,
    origins: Vec<Origin>,
}

impl Walk {
    fn nodes(&mut self, nodes: &[Node]) {
        for node in nodes {
            match node {
                Node::Text(_) | Node::Break | Node::Continue => {}
                Node::Print(value) | Node::PrintInString(value, _) => _ = self.expr(value),
                Node::Assign(slot, value) => self.origins[*slot] = self.expr(value),
                Node::Choice(branches, otherwise) => {
                    for branch in branches {
                        let origin = self.expr(&branch.test);
                        self.block(&branch.slots, origin, &branch.body);
                    }
                    self.nodes(otherwise);
                }
                Node::Range(range) => {
                    let origin = element_of(self.expr(&range.over));
                    self.block(&range.slots, origin, &range.body);
                    self.nodes(&range.otherwise);
                }
            }
        }
    }

    fn block(&mut self, slots: &[Slot], origin: Origin, body: &[Node]) {
        slots.iter().for_each(|&slot| self.origins[slot] = origin);
        self.nodes(body);
    }

    fn expr(&mut self, expr: &Expr) -> Origin {
        match &expr.form {
            Form::Constant(_) => Origin::Other,
            Form::Slot(slot) => self.origins[*slot],
            Form::Field(of, name) => {
                let origin = self.expr(of);
                self.field(origin, name)
            }
            Form::Call { function, args, .. } => {
                let origins: Vec<_> = args.iter().map(|arg| self.expr(arg)).collect();
                if function.name != "index" {
                    return Origin::Other;
                }
                args[1..].iter().fold(origins[0], |origin, key| match &key.form {
                    Form::Constant(Value::Str(name)) => self.field(origin, name),
                    _ => element_of(origin),
                })
            }
        }
    }

    fn field(&mut self, of: Origin, name: &Text) -> Origin {
        match of {
            Origin::Input => _ = self.reads.of_input.insert(name.clone()),
            Origin::Element => _ = self.reads.of_elements.insert(name.clone()),
            Origin::Other => {}
        }
        Origin::Other
    }
}

fn element_of(origin: Origin) -> Origin {
    if matches!(origin, Origin::Input) { Origin::Element } else { Origin::Other }
}
