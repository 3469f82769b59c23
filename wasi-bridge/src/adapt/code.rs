//! Copies each function's body, with safepoints put in and indirect calls replaced.

use wasm_encoder::{BranchHint, BranchHints};
use wasmparser::{Operator, Result};

use super::casts::Casts;
use super::module_info::ModuleInfo;
use super::safepoints::Safepoints;
use super::sections::Sections;

pub fn rewrite(info: &ModuleInfo, sections: &mut Sections) -> Result<()> {
    let (mut casts, safepoints) = (Casts::new(info, sections), Safepoints::new(info, sections)?);
    let (mut bodies, mut hints) = (Vec::new(), BranchHints::new());
    for (index, body) in (info.first_defined()..).zip(&info.bodies) {
        let (old, base) = (body.as_bytes(), body.range().start);
        let mut operators = body.get_operators_reader()?;
        let mut new = old[..operators.original_position() - base].to_vec();
        let mut unlikely = Vec::new();
        let mut is_due = safepoints.as_ref().is_some_and(|it| it.is_needed_at_entry(index));
        while !operators.eof() {
            let (operator, start) = operators.read_with_offset()?;
            // A safepoint goes inside the blocks that follow, which may catch a handler's `longjmp`.
            let opens_block =
                matches!(operator, Operator::Block { .. } | Operator::TryTable { .. });
            if let Some(safepoints) = safepoints.as_ref().filter(|_| is_due && !opens_block) {
                unlikely.push(safepoints.emit(&mut new));
            }
            is_due = is_due && opens_block || matches!(operator, Operator::Loop { .. });
            let is_replaced = match operator {
                Operator::CallIndirect { type_index, table_index: 0 } => {
                    casts.emit_call(type_index, false, sections, &mut new)
                }
                Operator::ReturnCallIndirect { type_index, table_index: 0 } => {
                    casts.emit_call(type_index, true, sections, &mut new)
                }
                _ => false,
            };
            if !is_replaced {
                new.extend(&old[start - base..operators.original_position() - base]);
            }
        }
        if !unlikely.is_empty() {
            let hint = |offset| BranchHint { branch_func_offset: offset, branch_hint_value: 0 };
            hints.function_hints(index, unlikely.into_iter().map(hint));
        }
        bodies.push(new);
    }
    sections.set_code(&bodies, hints);
    Ok(())
}
