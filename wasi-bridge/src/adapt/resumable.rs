//! Lets a function return again from each of its calls of `setjmp`, which are its *sites*.
//!
//! The whole body is put in a `try_table`, so a jump is caught wherever it comes from, a signal
//! handler in a loop without calls included. The function then starts over with the site's number in
//! a local, and skips ahead to the site.
//!
//! Wasm can branch only to the end of a block. So a *sequence*, which is the inside of one block,
//! begins with a further block for each of its *stops*: the sites in it, and the blocks that have
//! sites. Each of those ends just before its stop, or just after a site. The operands that are on the
//! stack there pass through locals.
//!
//! Locals keep their latest values, as registers do. LLVM shares no local between two variables in a
//! function that calls `setjmp`.

use std::collections::HashMap;

use wasm_encoder::{BlockType, Catch, Encode, InstructionSink, RefType, ValType};
use wasmparser::{
    BinaryReader, FuncToValidate, FuncValidator, FunctionBody, Operator, Result, ValidatorResources,
};

use super::jumps::Jumps;
use super::module_info::ModuleInfo;

/// Stands for the offset of the instruction that opens the outermost sequence.
const BODY: usize = 0;
/// The labels that enclose it: the function's, and a `loop`, a `block` and a `try_table`.
const WRAPPING: u32 = 4;

/// Where the sites are. They are numbered from 1, and keys are the offsets of instructions.
#[derive(Default)]
struct Sites {
    /// By the instruction that opens a sequence: the last site in each of its stops.
    stops: HashMap<usize, Vec<i32>>,
    /// By each block that is a stop: the last site that comes before its first `else` or `end`.
    blocks: HashMap<usize, i32>,
    calls_longjmp: bool,
}

impl Sites {
    fn of(jumps: &Jumps, body: &FunctionBody) -> Result<Self> {
        struct Open {
            block: usize,
            sequence: usize,
            sites_before: i32,
            sites_at_else: Option<i32>,
        }
        let (mut sites, mut count, mut open) = (Self::default(), 0, Vec::<Open>::new());
        for operator in body.get_operators_reader()?.into_iter_with_offsets() {
            let (operator, offset) = operator?;
            match operator {
                Operator::Call { function_index }
                    if jumps.setjmps.contains_key(&function_index) =>
                {
                    count += 1;
                }
                Operator::End => match open.pop() {
                    Some(ended) if ended.sites_before < count => {
                        sites.blocks.insert(ended.block, ended.sites_at_else.unwrap_or(count));
                    }
                    _ => continue,
                },
                Operator::Call { function_index } => {
                    sites.calls_longjmp |= jumps.longjmps.contains_key(&function_index);
                    continue;
                }
                Operator::Else => {
                    open.last_mut().into_iter().for_each(|it| {
                        (it.sequence, it.sites_at_else) = (offset, Some(count));
                    });
                    continue;
                }
                _ => {
                    let (block, sequence, sites_before) = (offset, offset, count);
                    let opened = Open { block, sequence, sites_before, sites_at_else: None };
                    open.extend(block_type(&operator).map(|_| opened));
                    continue;
                }
            }
            sites.stops.entry(open.last().map_or(BODY, |it| it.sequence)).or_default().push(count);
        }
        Ok(sites)
    }
}

/// The new body. It is `None` if the function has no need of one, or is not shaped as C's are.
pub fn rewrite(
    jumps: &Jumps,
    info: &ModuleInfo,
    function: FuncToValidate<ValidatorResources>,
    body: &FunctionBody,
) -> Result<Option<Vec<u8>>> {
    let sites = Sites::of(jumps, body)?;
    let is_resumable = !sites.stops.is_empty();
    if !is_resumable && !sites.calls_longjmp || info.c_type(function.ty).is_none() {
        return Ok(None);
    }
    let mut validator = function.into_validator(Default::default());
    validator.read_locals(&mut body.get_binary_reader())?;
    let first = validator.len_locals();
    let mut writer = Writer {
        jumps,
        sites,
        code: Vec::new(),
        added: vec![ValType::I64, ValType::I64, ValType::I32, ValType::I32],
        locals: Locals { frame: first, target: first + 1, site: first + 2, value: first + 3 },
        labels: vec![0],
        depth: if is_resumable { WRAPPING } else { 1 },
        last_site: 0,
        validator,
    };

    let (old, base) = (body.as_bytes(), body.range().start);
    let mut operators = body.get_operators_reader()?;
    let declarations = &old[..operators.original_position() - base];
    if is_resumable {
        writer.open_body();
    }
    while !operators.eof() {
        let (operator, offset) = operators.read_with_offset()?;
        let bytes = &old[offset - base..operators.original_position() - base];
        if is_resumable && operators.eof() {
            writer.close_body();
        } else if writer.copy(&operator, offset, bytes).is_none() {
            return Ok(None);
        }
    }

    let (mut declarations, mut new) = (BinaryReader::new(declarations, 0), Vec::new());
    (declarations.read_var_u32()? + writer.added.len() as u32).encode(&mut new);
    new.extend(declarations.read_bytes(declarations.bytes_remaining())?);
    for ty in writer.added {
        1u32.encode(&mut new);
        ty.encode(&mut new);
    }
    new.extend(writer.code);
    Ok(Some(new))
}

#[derive(Clone, Copy)]
struct Locals {
    /// The number of this call of the function.
    frame: u32,
    /// That of the call which a jump is for.
    target: u32,
    /// The site that the function is skipping ahead to, or 0.
    site: u32,
    /// What `setjmp` is to return.
    value: u32,
}

struct Writer<'a> {
    jumps: &'a Jumps,
    sites: Sites,
    validator: FuncValidator<ValidatorResources>,
    code: Vec<u8>,
    /// The types of the new locals, which start with [`Locals`].
    added: Vec<ValType>,
    locals: Locals,
    /// For each open label of the old code, how many labels enclose it in the new.
    labels: Vec<u32>,
    /// How many labels are open in the new code.
    depth: u32,
    last_site: i32,
}

impl Writer<'_> {
    fn sink(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.code)
    }

    fn open_body(&mut self) {
        let (&Jumps { frames, payload, tag, .. }, frame) = (self.jumps, self.locals.frame);
        let mut code = self.sink();
        code.global_get(frames).i64_const(1).i64_add().local_tee(frame).global_set(frames);
        code.loop_(BlockType::Empty).block(BlockType::FunctionType(payload));
        code.try_table(BlockType::Empty, [Catch::One { tag, label: 0 }]);
        self.open_sequence(BODY);
    }

    fn close_body(&mut self) {
        let (tag, Locals { frame, target, site, value }) = (self.jumps.tag, self.locals);
        let mut code = self.sink();
        code.return_().end().unreachable().end();
        code.local_set(value).local_set(site).local_tee(target).local_get(frame).i64_eq().br_if(0);
        code.local_get(target).local_get(site).local_get(value).throw(tag);
        code.end().unreachable().end();
    }

    fn open_sequence(&mut self, offset: usize) {
        let Some(stops) = self.sites.stops.remove(&offset) else { return };
        let site = self.locals.site;
        self.depth += stops.len() as u32;
        let mut code = self.sink();
        stops.iter().for_each(|_| _ = code.block(BlockType::Empty));
        code.local_get(site).if_(BlockType::Empty);
        for (label, &last) in (1..).zip(&stops) {
            code.local_get(site).i32_const(last).i32_le_u().br_if(label);
        }
        code.unreachable().end();
    }

    /// Ends the block that skips to here. The top `kept` operands that the validator has are not
    /// on the stack.
    fn stop(&mut self, kept: usize) -> Option<()> {
        let frame = self.validator.get_control_frame(0).filter(|frame| !frame.unreachable)?;
        let count = self.validator.operand_stack_height() as usize - frame.height;
        let first = self.locals.frame + self.added.len() as u32;
        for depth in kept..count {
            self.added.push(value_type(self.validator.get_operand_type(depth)??)?);
        }
        let spilled = first..self.locals.frame + self.added.len() as u32;
        let mut code = self.sink();
        spilled.clone().for_each(|local| _ = code.local_set(local));
        code.end();
        spilled.rev().for_each(|local| _ = code.local_get(local));
        self.depth -= 1;
        Some(())
    }

    /// The new form of a branch's label.
    fn label(&self, old: u32) -> Option<u32> {
        Some(self.depth - 1 - self.labels.iter().nth_back(old as usize)?)
    }

    fn copy(&mut self, operator: &Operator, offset: usize, bytes: &[u8]) -> Option<()> {
        let Locals { frame, site, value, .. } = self.locals;
        if let Some(last) = self.sites.blocks.remove(&offset) {
            // Such a block may have parameters, which the blocks inside it would hide.
            block_type(operator).filter(|ty| !matches!(ty, wasmparser::BlockType::FuncType(_)))?;
            self.stop(0)?;
            if let Operator::If { .. } = operator {
                self.sink().local_get(site).i32_const(last).i32_le_u();
                self.sink().local_get(site).i32_eqz().select();
            }
        }
        self.validator.op(offset, operator).ok()?;
        match *operator {
            Operator::Call { function_index } => {
                if let Some(&setjmp) = self.jumps.setjmps.get(&function_index) {
                    self.last_site += 1;
                    let number = self.last_site;
                    self.sink().local_get(frame).i32_const(number).call(setjmp);
                    self.sink().i32_const(0).local_set(value);
                    self.stop(1)?;
                    self.sink().local_get(value).i32_const(0).local_set(site);
                } else {
                    let callee =
                        *self.jumps.longjmps.get(&function_index).unwrap_or(&function_index);
                    self.sink().call(callee);
                }
            }
            Operator::Br { relative_depth } => {
                let label = self.label(relative_depth)?;
                self.sink().br(label);
            }
            Operator::BrIf { relative_depth } => {
                let label = self.label(relative_depth)?;
                self.sink().br_if(label);
            }
            Operator::BrTable { ref targets } => {
                let labels = targets.targets().map(|label| self.label(label.ok()?));
                let labels = labels.collect::<Option<Vec<_>>>()?;
                let default = self.label(targets.default())?;
                self.sink().br_table(labels, default);
            }
            Operator::TryTable { ref try_table } => {
                let catches = try_table.catches.iter().map(|&catch| self.catch(catch));
                let catches = catches.collect::<Option<Vec<_>>>()?;
                let ty = match try_table.ty {
                    wasmparser::BlockType::Empty => BlockType::Empty,
                    wasmparser::BlockType::Type(ty) => BlockType::Result(value_type(ty)?),
                    wasmparser::BlockType::FuncType(ty) => BlockType::FunctionType(ty),
                };
                self.sink().try_table(ty, catches);
            }
            Operator::BrOnNull { .. }
            | Operator::BrOnNonNull { .. }
            | Operator::BrOnCast { .. }
            | Operator::BrOnCastFail { .. }
            | Operator::Try { .. } => return None,
            _ => self.code.extend(bytes),
        }
        if block_type(operator).is_some() {
            self.labels.push(self.depth);
            self.depth += 1;
        } else if let Operator::End = operator {
            self.depth = self.labels.pop()?;
        }
        self.open_sequence(offset);
        Some(())
    }

    fn catch(&self, catch: wasmparser::Catch) -> Option<Catch> {
        use wasmparser::Catch::*;
        Some(match catch {
            One { tag, label } => Catch::One { tag, label: self.label(label)? },
            OneRef { tag, label } => Catch::OneRef { tag, label: self.label(label)? },
            All { label } => Catch::All { label: self.label(label)? },
            AllRef { label } => Catch::AllRef { label: self.label(label)? },
        })
    }
}

/// The type of the block that `operator` opens.
fn block_type(operator: &Operator) -> Option<wasmparser::BlockType> {
    match operator {
        Operator::Block { blockty } | Operator::Loop { blockty } | Operator::If { blockty } => {
            Some(*blockty)
        }
        Operator::TryTable { try_table } => Some(try_table.ty),
        _ => None,
    }
}

/// A type that LLVM gives to values, for the encoder.
fn value_type(ty: wasmparser::ValType) -> Option<ValType> {
    Some(match ty {
        wasmparser::ValType::I32 => ValType::I32,
        wasmparser::ValType::I64 => ValType::I64,
        wasmparser::ValType::F32 => ValType::F32,
        wasmparser::ValType::F64 => ValType::F64,
        wasmparser::ValType::V128 => ValType::V128,
        wasmparser::ValType::EXNREF => ValType::Ref(RefType::EXNREF),
        wasmparser::ValType::Ref(_) => return None,
    })
}
