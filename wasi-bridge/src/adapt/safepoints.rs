//! Safepoints: the places at which a guest that only computes stops for a signal handler.
//!
//! Each tests a global, which the engine sets when a signal comes, and then makes a call that does
//! nothing. Handlers run at the end of every call. There is one safepoint in each loop, and at least
//! one in each cycle of the call graph. Wasmtime's epoch interruption would also check at the entry
//! of every other function, and take two registers.

use wasm_encoder::{BlockType, ExportKind, Function, InstructionSink};
use wasmparser::{Operator, Result, ValType};

use super::SIGNAL_PENDING;
use super::module_info::ModuleInfo;
use super::sections::Sections;

pub struct Safepoints {
    pending: u32,
    deliver: u32,
    /// By function.
    at_entry: Vec<bool>,
}

impl Safepoints {
    /// `None` for a module that cannot set a handler.
    pub fn new(info: &ModuleInfo, sections: &mut Sections) -> Result<Option<Self>> {
        let Some(import) = info.wali_import("SYS_rt_sigaction") else { return Ok(None) };
        let Some(signature) = info.c_type(info.functions[import as usize]) else { return Ok(None) };

        // There is no signal 0, so this fails at once.
        let mut body = Function::new([]);
        let mut code = body.instructions();
        for &param in signature.params() {
            if param == ValType::I64 {
                code.i64_const(0)
            } else {
                code.i32_const(0)
            };
        }
        code.call(import).return_().end();
        let ty = sections.add_type(&[], &[]);
        let (deliver, pending) =
            (sections.add_function(ty, body), sections.add_global(wasm_encoder::ValType::I32));
        sections.export(SIGNAL_PENDING, ExportKind::Global, pending);
        Ok(Some(Self { pending, deliver, at_entry: cycle_breakers(&call_graph(info)?) }))
    }

    pub fn is_needed_at_entry(&self, function: u32) -> bool {
        self.at_entry.get(function as usize) == Some(&true)
    }

    /// Adds one to `body`, and returns the offset of its branch.
    pub fn emit(&self, body: &mut Vec<u8>) -> u32 {
        InstructionSink::new(body).global_get(self.pending);
        let branch = body.len() as u32;
        InstructionSink::new(body).if_(BlockType::Empty).call(self.deliver).end();
        branch
    }
}

/// The callees of each function. The last node stands for any indirect call.
fn call_graph(info: &ModuleInfo) -> Result<Vec<Vec<usize>>> {
    let functions = info.functions.len();
    let mut graph = vec![Vec::new(); functions + 1];
    for (callees, body) in graph[info.first_defined() as usize..].iter_mut().zip(&info.bodies) {
        for operator in body.get_operators_reader()? {
            callees.push(match operator? {
                Operator::Call { function_index } | Operator::ReturnCall { function_index } => {
                    (function_index as usize).min(functions)
                }
                Operator::CallIndirect { .. }
                | Operator::ReturnCallIndirect { .. }
                | Operator::CallRef { .. }
                | Operator::ReturnCallRef { .. } => functions,
                _ => continue,
            });
        }
    }
    graph[functions] = info.address_taken.iter().map(|&it| (it as usize).min(functions)).collect();
    Ok(graph)
}

/// Marks a function in each cycle: the target of each back edge of a depth-first search, or its
/// source if the target is no function.
fn cycle_breakers(graph: &[Vec<usize>]) -> Vec<bool> {
    let indirect = graph.len() - 1;
    let [mut marked, mut is_seen, mut is_on_path] = [(); 3].map(|()| vec![false; graph.len()]);
    for root in 0..graph.len() {
        let mut path = vec![(root, graph[root].iter())];
        if std::mem::replace(&mut is_seen[root], true) {
            continue;
        }
        is_on_path[root] = true;
        while let Some((caller, callees)) = path.last_mut() {
            match callees.next().copied() {
                Some(callee) if is_on_path[callee] => {
                    marked[if callee == indirect { *caller } else { callee }] = true;
                }
                Some(callee) if is_seen[callee] => {}
                Some(callee) => {
                    (is_seen[callee], is_on_path[callee]) = (true, true);
                    path.push((callee, graph[callee].iter()));
                }
                None => {
                    is_on_path[*caller] = false;
                    path.pop();
                }
            }
        }
    }
    marked
}

#[cfg(test)]
mod tests {
    use super::cycle_breakers;

    #[test]
    fn only_a_function_in_a_cycle_is_marked() {
        // 1 and 2 call each other, and 3 is called through a pointer, and calls through one.
        let graph = [vec![1, 4, 5], vec![2], vec![1, 4], vec![5], vec![], vec![3, 4]];
        assert_eq!(cycle_breakers(&graph), [false, true, false, true, false, false]);
    }
}
