//! What the queues would do with an application that has not been submitted.

use super::books::{Books, Identity};
use super::limits::Account;
use super::placement::Placement;
use crate::model::{Application, Name, Resources};
use crate::resource::{ResourceTable, Size, Totals};

impl Books {
    /// The path of the leaf that it would get. The error is why no queue admits it.
    pub(crate) fn queue_for(&self, application: &Application) -> Result<Name, String> {
        let identity = &Identity::of(application);
        Placement { books: self, application, identity }.choose().map(Name::from)
    }

    /// How many pods of this size every limit would let it run. `u64::MAX` if none applies.
    pub(crate) fn headroom(
        &self,
        application: &Application,
        size: &Size,
        resources: &ResourceTable,
    ) -> Result<u64, String> {
        let path = self.queue_for(application)?;
        let nearest = self.nearest_queue(&path);
        let mut room = u64::MAX;
        let mut bound = |max: &Resources, used: &Totals, max_running: u64, running: u64| {
            for (resource, each) in size.iter() {
                if let Some(max) = max.get(resources.name(resource)) {
                    let copies = (i128::from(max) - used.get(resource)) / i128::from(each);
                    room = room.min(copies.try_into().unwrap_or(0));
                }
            }
            if max_running > 0 && running >= max_running {
                room = 0;
            }
        };

        let spec = &self.queue(nearest).spec;
        if spec.path != path {
            let template = spec.template.clone().unwrap_or_default();
            let mut quotas = application.namespace_max.iter().chain([&template.max]);
            if let Some(max) = quotas.find(|max| max.iter().any(|(_, amount)| amount > 0)) {
                bound(max, &Totals::default(), 0, 0);
            }
        }
        let identity = Identity::of(application);
        let user = Account::User(identity.user.clone());
        let accounts = [Some(&user), self.charged_group(nearest, &identity)];
        for (id, queue) in self.lineage(nearest) {
            let spec = &queue.spec;
            bound(
                &spec.max.named(resources),
                &queue.committed,
                spec.max_applications,
                queue.running,
            );
            for account in accounts.into_iter().flatten() {
                let Some(allowance) = spec.limits.allowance(account) else { continue };
                let meter = self.meters.iter().find(|m| m.queue == id && m.account == *account);
                let (used, running) =
                    meter.map(|m| (m.committed.clone(), m.running)).unwrap_or_default();
                bound(&allowance.max.named(resources), &used, allowance.max_applications, running);
            }
        }
        Ok(room)
    }
}
