//! Finds devices for all of a pod's requests on one node, in a bounded number of steps.
//!
//! Most searches take the first candidates and are done. After a first dead end, devices that no
//! request can tell apart are tried once, and each step begins by counting whether the rest could
//! still be met. Where only exclusivity links the requests that count is exact, so nothing is undone twice.
//! Shares and cuts are a problem of bin packing, and the largest go first.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::pool::Amounts;

/// The API's limit on one claim.
pub(super) const MAX_DEVICES: usize = 32;
/// Candidates looked at, which is a few milliseconds' work.
const MAX_STEPS: usize = 400_000;
/// The search recurses for each device.
const MAX_PICKS: usize = 512;

/// It names nothing, so alike nodes pose equal problems.
#[derive(Default, Hash)]
pub(super) struct Problem {
    /// In the order of their claims.
    pub(super) requests: SmallVec<[Request; 1]>,
    pub(super) options: SmallVec<[Way; 1]>,
    pub(super) devices: Vec<Slot>,
    pub(super) constraints: Vec<Constraint>,
    /// What is left of each counter and quota.
    pub(super) budgets: Vec<i128>,
    /// For the counters, which are the last budgets: a number that those of one name have in common.
    pub(super) measures: Vec<usize>,
}

#[derive(Hash)]
pub(super) struct Request {
    pub(super) claim: usize,
    pub(super) options: Range<usize>,
}

/// One way to meet a request.
#[derive(Hash)]
pub(super) struct Way {
    pub(super) claim: usize,
    pub(super) count: usize,
    pub(super) admin_access: bool,
    /// Best first.
    pub(super) candidates: Vec<Candidate>,
    pub(super) constraints: Vec<usize>,
}

#[derive(PartialEq, Hash)]
pub(super) struct Candidate {
    pub(super) device: usize,
    /// `None` takes the device whole.
    pub(super) share: Option<Amounts>,
    /// The budgets that it takes one from.
    pub(super) charges: Vec<usize>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Slot {
    /// What shares have left of it.
    pub(super) room: Amounts,
    /// What it takes from budgets when it is first picked.
    pub(super) draws: Vec<(usize, i128)>,
}

#[derive(Hash)]
pub(super) struct Constraint {
    pub(super) distinct: bool,
    /// By device: a number for each value of the attribute. Empty if the device lacks it.
    pub(super) values: Vec<SmallVec<[usize; 1]>>,
}

/// An option, and the position of one of its candidates.
pub(super) type Pick = (usize, usize);
pub(super) type Picks = SmallVec<[Pick; 2]>;
/// In the order in which they are met.
type Requests<'a> = SmallVec<[&'a Request; 2]>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Failure {
    Impossible,
    OutOfSteps,
}

impl Problem {
    pub(super) fn candidate(&self, (option, position): Pick) -> &Candidate {
        &self.options[option].candidates[position]
    }

    /// Gives the first answer in the order of requests, options and candidates, and the steps taken.
    /// Without `persist`, it runs out of steps at the first dead end. With it, the largest shares and
    /// cuts are tried first if no preference rests on the order of requests.
    pub(super) fn solve(&self, persist: bool) -> (Result<Picks, Failure>, usize) {
        let is_short = |way: &Way| way.count == 0 || way.count > way.candidates.len();
        if self.requests.iter().any(|it| self.options[it.options.clone()].iter().all(is_short)) {
            return (Err(Failure::Impossible), 0);
        }
        let given = Requests::from_iter(&self.requests);
        let first = |it: &Request| &self.options[it.options.start];
        if !persist {
            return self.search(given, 0);
        }
        let mut largest_first = given.clone();
        if given.iter().all(|it| it.options.len() == 1 && !first(it).admin_access) {
            largest_first.sort_by_key(|it| {
                let Candidate { device, share, .. } = &first(it).candidates[0];
                let drawn: i128 = self.devices[*device].draws.iter().map(|it| it.1).sum();
                (share.as_ref().map(Reverse), Reverse(drawn))
            });
        }
        let is_reordered = !largest_first.is_sorted_by_key(|it| it.options.start);
        match self.search(largest_first, MAX_STEPS) {
            (Err(Failure::OutOfSteps), spent) if is_reordered => {
                let (outcome, steps) = self.search(given, MAX_STEPS);
                (outcome, spent + steps)
            }
            settled => settled,
        }
    }

    fn search<'a>(
        &'a self,
        requests: Requests<'a>,
        limit: usize,
    ) -> (Result<Picks, Failure>, usize) {
        let pairs = requests.windows(2).filter(|_| limit > 0);
        let mut search = Search {
            problem: self,
            has_twin_next: pairs.map(|it| self.are_twins(it[0], it[1])).collect(),
            requests,
            picks: Picks::new(),
            budgets: self.budgets.clone(),
            kinds: Vec::new(),
            least_shares: Vec::new(),
            steps: 0,
            limit,
            gave_up: false,
        };
        let outcome = match search.meet(0) {
            true => {
                search.picks.sort_by_key(|it| it.0);
                Ok(search.picks)
            }
            false if search.gave_up => Err(Failure::OutOfSteps),
            false => Err(Failure::Impossible),
        };
        (outcome, search.steps)
    }

    /// Whether two requests could exchange their devices in any answer.
    fn are_twins(&self, a: &Request, b: &Request) -> bool {
        let ([a], [b]) = (&self.options[a.options.clone()], &self.options[b.options.clone()])
        else {
            return false;
        };
        // Admin access shares a device with any claim but its own.
        let tells_apart =
            |way: &Way| way.admin_access && (way.claim == a.claim) != (way.claim == b.claim);
        !(a.admin_access || b.admin_access || self.options.iter().any(tells_apart))
            && (a.count, &a.constraints, &a.candidates) == (b.count, &b.constraints, &b.candidates)
    }

    /// Gives the least that any share takes of each capacity of each device.
    fn least_shares(&self) -> Vec<Amounts> {
        let mut all = Vec::from_iter(self.devices.iter().map(|it| it.room.clone()));
        for it in self.options.iter().flat_map(|way| &way.candidates) {
            let amounts = all[it.device].iter_mut().zip(it.share.iter().flatten());
            amounts.for_each(|(least, amount)| *least = *amount.min(least));
        }
        all
    }

    /// Numbers the devices, so that two are equal if they could change places in any answer.
    fn kinds(&self) -> Vec<usize> {
        let mut roles = vec![Vec::new(); self.devices.len()];
        for (option, way) in self.options.iter().enumerate() {
            way.candidates
                .iter()
                .for_each(|it| roles[it.device].push((option, &it.share, &it.charges)));
        }
        let mut kinds = HashMap::default();
        let kind = |(device, roles)| {
            let values = Vec::from_iter(self.constraints.iter().map(|it| &it.values[device]));
            let next = kinds.len();
            *kinds.entry((&self.devices[device], roles, values)).or_insert(next)
        };
        roles.into_iter().enumerate().map(kind).collect::<Vec<usize>>()
    }
}

struct Search<'a> {
    problem: &'a Problem,
    requests: Requests<'a>,
    /// By place in `requests`.
    has_twin_next: Vec<bool>,
    picks: Picks,
    budgets: Vec<i128>,
    /// By device. Empty until the first dead end.
    kinds: Vec<usize>,
    /// Likewise.
    least_shares: Vec<Amounts>,
    steps: usize,
    limit: usize,
    gave_up: bool,
}

/// How many devices a request still needs at least, and those that it could have.
struct Need {
    count: usize,
    /// Each with whether taking it keeps every other request from it.
    devices: Vec<(usize, bool)>,
    /// Those that bind it whichever option it takes.
    constraints: Vec<usize>,
}

impl<'a> Search<'a> {
    /// Meets the requests from this one on, or changes nothing.
    fn meet(&mut self, request: usize) -> bool {
        let problem = self.problem;
        let Some(Request { claim, options }) = self.requests.get(request).copied() else {
            return true;
        };
        let in_claim = self.picks.iter().filter(|it| problem.options[it.0].claim == *claim).count();
        options.clone().any(|option| {
            let count = problem.options[option].count;
            // Twins take their devices in order, so that no exchange of them is tried.
            let follows_twin = request > 0 && self.has_twin_next.get(request - 1) == Some(&true);
            let first = if follows_twin { self.picks[self.picks.len() - count].1 } else { 0 };
            (1..=MAX_DEVICES - in_claim).contains(&count)
                && self.pick(request, (option, first), count)
        })
    }

    /// Picks `count` more of an option's candidates from `first` on, and meets the later requests.
    fn pick(&mut self, request: usize, first: Pick, count: usize) -> bool {
        if count == 0 {
            return self.meet(request + 1);
        }
        self.gave_up |= self.picks.len() >= MAX_PICKS;
        let mut has_counted = !self.kinds.is_empty();
        if self.gave_up || (has_counted && !self.could_finish(request, first, count)) {
            return false;
        }
        let (option, mut tried) = (first.0, Vec::new());
        let end = (self.problem.options[option].candidates.len() + 1).saturating_sub(count);
        for position in first.1..end {
            let &Candidate { device, ref share, .. } = self.problem.candidate((option, position));
            let is_untouched = self.picks_of(device).next().is_none();
            let state = |search: &Self| {
                let kind = search.kinds.get(device).filter(|_| is_untouched || share.is_some())?;
                Some((*kind, is_untouched, search.room_left(device)))
            };
            let is_repeat = state(self).is_some_and(|it| tried.contains(&it));
            if is_repeat || !self.allows((option, position)) {
                continue;
            }
            self.adjust_budgets((option, position), is_untouched, -1);
            self.picks.push((option, position));
            if self.pick(request, (option, position + 1), count - 1) {
                return true;
            }
            self.picks.pop();
            self.adjust_budgets((option, position), is_untouched, 1);
            self.gave_up |= self.steps > self.limit;
            if self.gave_up {
                break;
            }
            if self.kinds.is_empty() {
                (self.kinds, self.least_shares) =
                    (self.problem.kinds(), self.problem.least_shares());
            }
            if !std::mem::replace(&mut has_counted, true)
                && !self.could_finish(request, first, count)
            {
                break;
            }
            tried.extend(state(self));
        }
        false
    }

    fn picks_of(&self, device: usize) -> impl Iterator<Item = Pick> + Clone {
        self.picks.iter().copied().filter(move |it| self.problem.candidate(*it).device == device)
    }

    fn room_left(&self, device: usize) -> Amounts {
        let mut room = self.problem.devices[device].room.clone();
        for share in
            self.picks_of(device).filter_map(|it| self.problem.candidate(it).share.as_ref())
        {
            room.iter_mut().zip(share).for_each(|(room, amount)| *room -= amount);
        }
        room
    }

    fn adjust_budgets(&mut self, pick: Pick, opens: bool, sign: i128) {
        let candidate = self.problem.candidate(pick);
        let draws = self.problem.devices[candidate.device].draws.iter().filter(|_| opens);
        draws.for_each(|(budget, amount)| self.budgets[*budget] += sign * amount);
        candidate.charges.iter().for_each(|budget| self.budgets[*budget] += sign);
    }

    /// Whether a candidate can be added to the picks so far.
    fn allows(&mut self, pick: Pick) -> bool {
        self.steps += 1 + self.picks.len() / 8;
        let problem = self.problem;
        let (way, candidate) = (&problem.options[pick.0], problem.candidate(pick));
        let (slot, mut earlier) =
            (&problem.devices[candidate.device], self.picks_of(candidate.device));
        let is_open = earlier.clone().next().is_some();
        let has_room = match &candidate.share {
            None => earlier.all(|it| way.admin_access && problem.options[it.0].claim != way.claim),
            Some(share) => {
                share.iter().zip(self.room_left(candidate.device)).all(|(it, room)| *it <= room)
            }
        };
        has_room
            && (is_open
                || slot.draws.iter().all(|(budget, amount)| *amount <= self.budgets[*budget]))
            && candidate.charges.iter().all(|budget| self.budgets[*budget] > 0)
            && way.constraints.iter().all(|it| self.keeps(*it, candidate.device))
    }

    /// Whether the constraint would still hold with this device.
    fn keeps(&self, constraint: usize, device: usize) -> bool {
        let (problem, rule) = (self.problem, &self.problem.constraints[constraint]);
        let bound =
            self.picks.iter().filter(|it| problem.options[it.0].constraints.contains(&constraint));
        let others = bound.map(|it| &rule.values[problem.candidate(*it).device]);
        let mut own = rule.values[device].iter();
        match rule.distinct {
            true => own.len() > 0 && own.all(|value| others.clone().all(|it| !it.contains(value))),
            false => own.any(|value| others.clone().all(|it| it.contains(value))),
        }
    }

    /// Counts whether this request and the later ones could be met. If not, they certainly cannot.
    fn could_finish(&mut self, request: usize, first: Pick, count: usize) -> bool {
        let problem = self.problem;
        let mut needs = Vec::from_iter(self.need(first, count));
        for at in request + 1..self.requests.len() {
            let later = self.requests[at];
            let each = later
                .options
                .clone()
                .filter_map(|it| self.need((it, 0), problem.options[it].count));
            needs.extend(each.reduce(|mut any, next| {
                any.devices.extend(next.devices);
                any.constraints.retain(|it| next.constraints.contains(it));
                Need { count: any.count.min(next.count), ..any }
            }));
        }
        if needs.len() < problem.requests.len() - request
            || !(0..problem.constraints.len()).all(|it| self.could_keep(it, &mut needs))
        {
            return false;
        }
        let exclusive = needs.iter().map(|Need { count, devices, .. }| {
            let shared = devices.iter().filter(|it| !it.1).count();
            (
                count.saturating_sub(shared),
                devices.iter().filter(|it| it.1).map(|it| it.0).collect(),
            )
        });
        can_match(&Vec::from_iter(exclusive), &mut self.steps)
            && self.could_share(&needs)
            && self.could_draw(&needs)
    }

    /// Whether the devices would hold that many shares if all were the smallest.
    fn could_share(&self, needs: &[Need]) -> bool {
        let mut takers = vec![0; self.problem.devices.len()];
        needs.iter().flat_map(|it| &it.devices).for_each(|it| takers[it.0] += 1);
        let most = takers.into_iter().enumerate().map(|(device, takers)| {
            let capacities = self.room_left(device).into_iter().zip(&self.least_shares[device]);
            capacities
                .filter(|it| *it.1 > 0)
                .map(|(room, least)| room / least)
                .fold(takers, i128::min)
        });
        most.sum::<i128>() >= needs.iter().map(|it| it.count as i128).sum()
    }

    /// Whether the counters that can still be drawn on add up, name by name, to the least that is needed.
    fn could_draw(&mut self, needs: &[Need]) -> bool {
        let Problem { devices, measures, .. } = self.problem;
        let Some(count) = measures.iter().max().map(|it| it + 1) else { return true };
        let (mut balance, mut own) = (vec![0; count], vec![0; count]);
        let (first, mut is_reached) =
            (self.budgets.len() - measures.len(), vec![false; measures.len()]);
        for need in needs {
            self.steps += need.devices.len() / 4;
            let mut least = vec![i128::MAX; count];
            for &(device, is_exclusive) in &need.devices {
                own.fill(0);
                for (budget, amount) in &devices[device].draws {
                    let counter = budget - first;
                    is_reached[counter] = true;
                    own[measures[counter]] += amount * i128::from(is_exclusive);
                }
                least.iter_mut().zip(&own).for_each(|(least, own)| *least = *own.min(least));
            }
            balance.iter_mut().zip(least).for_each(|(it, least)| *it -= least * need.count as i128);
        }
        for counter in (0..measures.len()).filter(|it| is_reached[*it]) {
            balance[measures[counter]] += self.budgets[first + counter].max(0);
        }
        balance.iter().all(|it| *it >= 0)
    }

    /// Works out what an option could have from `first` on. `None` if that is too little.
    fn need(&mut self, (option, first): Pick, count: usize) -> Option<Need> {
        let way: &'a Way = &self.problem.options[option];
        let open = (first..way.candidates.len()).filter(|at| self.allows((option, *at)));
        let candidates = open.map(|at| &way.candidates[at]);
        let devices = Vec::from_iter(
            candidates.map(|it| (it.device, it.share.is_none() && !way.admin_access)),
        );
        (1..=devices.len()).contains(&count).then(|| Need {
            count,
            devices,
            constraints: way.constraints.clone(),
        })
    }

    /// Whether the needs could keep a constraint. Takes from them the devices with which they could not.
    fn could_keep(&mut self, constraint: usize, needs: &mut [Need]) -> bool {
        let Constraint { distinct, values } = &self.problem.constraints[constraint];
        let bound = needs.iter().filter(|it| it.constraints.contains(&constraint));
        if *distinct {
            let first_values =
                |it: &Need| (it.count, it.devices.iter().map(|it| values[it.0][0]).collect());
            return can_match(&Vec::from_iter(bound.map(first_values)), &mut self.steps);
        }
        let Some(first) = bound.clone().next() else { return true };
        let mut common = Vec::from_iter(first.devices.iter().flat_map(|it| values[it.0].clone()));
        common.sort_unstable();
        common.dedup();
        common.retain(|value| {
            bound.clone().all(|need| {
                self.steps += need.devices.len() / 4;
                need.devices.iter().filter(|it| values[it.0].contains(value)).count() >= need.count
            })
        });
        for need in needs.iter_mut().filter(|it| it.constraints.contains(&constraint)) {
            need.devices
                .retain(|it| values[it.0].iter().any(|it| common.binary_search(it).is_ok()));
        }
        !common.is_empty()
    }
}

/// Whether each can have so many of its items, with no item given twice.
fn can_match(wants: &[(usize, Vec<usize>)], steps: &mut usize) -> bool {
    /// Gives one more item to `taker`, moving others along if need be.
    fn augment(
        wants: &[(usize, Vec<usize>)],
        taker: usize,
        owners: &mut [Option<usize>],
        seen: &mut [bool],
    ) -> bool {
        seen[taker] = true;
        let items = wants[taker].1.iter().copied();
        let item = items.clone().find(|it| owners[*it].is_none()).or_else(|| {
            items.clone().find(|item| {
                owners[*item]
                    .is_some_and(|owner| !seen[owner] && augment(wants, owner, owners, seen))
            })
        });
        item.map(|item| owners[item] = Some(taker)).is_some()
    }
    let mut owners = vec![None; wants.iter().flat_map(|it| &it.1).max().map_or(0, |last| last + 1)];
    wants.iter().enumerate().all(|(taker, (count, items))| {
        *steps += count * items.len() / 8;
        (0..*count).all(|_| augment(wants, taker, &mut owners, &mut vec![false; wants.len()]))
    })
}
