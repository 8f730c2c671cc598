//! CEL selectors. Each is compiled once, and evaluated once for each device.

mod estimate;
mod library;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use crate::cow_vec::CowMap;
use cel::{Context, ExecutionError, IdedExpr, Interrupt, Value};
use fixedbitset::FixedBitSet;

use self::estimate::Estimate;
use super::pool::{Pool, PoolId};
use crate::cow_vec::CowVec;
use crate::model::{Device, Name};

/// The API server's limit.
const MAX_BYTES: usize = 10 << 10;
/// The parser and the evaluator both recurse.
const MAX_NESTING: u16 = 100;
/// Unoptimised, the evaluator takes 60 KiB of stack for each level, and the parser 200. The parser,
/// and the evaluator of an expression deeper than this, get a stack of their own.
const MAX_INLINE_DEPTH: usize = 12;
const OWN_STACK_BYTES: usize = 64 << 20;
/// Operations in loops on one device, which is about the API server's limit on cost.
const MAX_COST: u64 = 1_000_000;
/// What a selector may cost on average, once it has spent [`MAX_COST`] ten times. The limit for one
/// device alone would let it stall the engine for minutes on a large cluster.
const MAX_MEAN_COST: u64 = 2_000;
/// Past this many, all are forgotten.
const MAX_SELECTORS: usize = 1_024;
const TOO_COSTLY: &str = "it costs too much to evaluate";

/// What some selectors say of each device of a pool. A device in neither set is ruled out.
#[derive(Clone, Debug, Default)]
pub(super) struct Verdicts {
    pub(super) passed: FixedBitSet,
    pub(super) failed: FixedBitSet,
}

impl Verdicts {
    /// Starts with every device passed.
    pub(super) fn open(pool: &Pool) -> Self {
        let none = FixedBitSet::with_capacity(pool.devices.len());
        let mut passed = none.clone();
        passed.insert_range(..);
        Self { passed, failed: none }
    }
}

struct Program {
    expression: IdedExpr,
    estimate: Estimate,
}

#[derive(Clone)]
struct Selector {
    program: Result<Arc<Program>, Name>,
    /// What it may still cost.
    credit: u64,
    /// Each with the version of the pool that it is for.
    by_pool: CowVec<Option<Arc<(u64, Verdicts)>>>,
}

#[derive(Clone, Default)]
pub(super) struct Selectors(CowMap<Name, Selector>);

impl Selectors {
    fn find(&mut self, text: &Name) -> &mut Selector {
        if self.0.len() >= MAX_SELECTORS && !self.0.contains_key(text) {
            self.0.clear();
        }
        self.0.entry(text.clone()).or_insert_with(|| Selector {
            program: guarded(true, || compile(text)).map(Arc::new),
            credit: 10 * MAX_COST,
            by_pool: CowVec::default(),
        })
    }

    /// Says why the selector can be evaluated on no device, if so.
    pub(super) fn fault(&mut self, text: &Name) -> Option<Name> {
        self.find(text).program.as_ref().err().cloned()
    }

    /// Says why the selector fails on this device, if it does. That costs it no credit.
    pub(super) fn failure(&mut self, text: &Name, driver: &str, device: &Device) -> Option<Name> {
        self.find(text).clone().evaluate(driver, device).err()
    }

    /// Applies one more selector to the devices that have passed so far.
    pub(super) fn narrow(&mut self, so_far: &mut Verdicts, text: &Name, id: PoolId, pool: &Pool) {
        if so_far.passed.is_clear() {
            return;
        }
        let selector = self.find(text);
        let known = selector.by_pool.get(id).cloned().flatten().filter(|it| it.0 == pool.version);
        let own = known.unwrap_or_else(|| {
            let mut own = Verdicts::open(pool);
            for (index, device) in pool.devices.iter().enumerate() {
                let verdict = selector.evaluate(&pool.driver, device);
                own.passed.set(index, verdict == Ok(true));
                own.failed.set(index, verdict.is_err());
            }
            selector.by_pool.entry(id).insert(Arc::new((pool.version, own))).clone()
        });
        so_far.failed.union_with(&(&own.1.failed & &so_far.passed));
        so_far.passed.intersect_with(&own.1.passed);
    }
}

/// Counts the turns of loops, and stops them past a limit.
struct Meter {
    turns: AtomicU64,
    limit: u64,
}

impl Interrupt for Meter {
    fn is_interrupted(&self) -> bool {
        self.turns.fetch_add(1, Relaxed) >= self.limit
    }
}

impl Selector {
    fn evaluate(&mut self, driver: &str, device: &Device) -> Result<bool, Name> {
        let program = self.program.clone()?;
        self.credit += MAX_MEAN_COST;
        let meter =
            Meter { turns: 0.into(), limit: self.credit.min(MAX_COST) / program.estimate.turn };
        let verdict = guarded(program.estimate.depth > MAX_INLINE_DEPTH, || {
            let mut context = Context::with_env(library::environment());
            context.add_variable_as_val("device", values::device(driver, device)?);
            context.set_interrupt(&meter);
            match context.resolve(&program.expression) {
                Ok(Value::Bool(verdict)) => Ok(verdict),
                Ok(other) => Err(format!("it gives a {}, not a bool", other.type_of())),
                Err(ExecutionError::NoSuchKey(key)) => Err(format!("no such key: {key}")),
                Err(ExecutionError::UndeclaredReference(name)) => {
                    Err(format!("Berth has no function or variable {name}"))
                }
                Err(error) => Err(error.to_string()),
            }
        });
        let turns = meter.turns.into_inner();
        self.credit = self.credit.saturating_sub(turns * program.estimate.turn);
        if turns > meter.limit {
            self.program = Err(TOO_COSTLY.into());
            return Err(TOO_COSTLY.into());
        }
        verdict
    }
}

fn compile(text: &str) -> Result<Program, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    let parser = library::environment().parser().max_recursion_depth(MAX_NESTING);
    let expression = parser.parse(text).map_err(|errors| {
        let first =
            errors.errors.first().map(|it| format!("{}:{}: {}", it.pos.0, it.pos.1, it.msg));
        format!("it does not compile: {}", first.unwrap_or_default())
    })?;
    let estimate = Estimate::of(&expression).ok_or(TOO_COSTLY)?;
    Ok(Program { expression, estimate })
}

/// Keeps a panic in the `cel` crate, or a long message from it, to the one selector.
fn guarded<T: Send>(
    needs_stack: bool,
    run: impl FnOnce() -> Result<T, String> + Send,
) -> Result<T, Name> {
    let outcome = match needs_stack {
        false => catch_unwind(AssertUnwindSafe(run)).ok(),
        true => thread::scope(|scope| {
            thread::Builder::new()
                .stack_size(OWN_STACK_BYTES)
                .spawn_scoped(scope, run)
                .ok()?
                .join()
                .ok()
        }),
    };
    let outcome = outcome.unwrap_or_else(|| Err("the evaluator cannot handle it".to_owned()));
    outcome.map_err(|cause| super::one_line(&cause).into())
}

#[cfg(test)]
mod tests;
