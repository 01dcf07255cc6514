//! An outermost composite with all that Crossplane made for it, and whether that may go.

use std::collections::{BTreeMap, HashMap};

use sutler_kube_provider::fields::{items, label, text};

use super::{Instance, Object, Outcome, Request, Role, USER_KIND, uses::Mentions};

pub struct Family<'a> {
    /// The composite's, which may be gone already.
    pub name: String,
    pub members: Vec<&'a Object>,
    pub is_chosen: bool,
    pub outcome: Outcome,
    pub reason: String,
}

impl<'a> Family<'a> {
    pub fn is_root(&self, object: &Object) -> bool {
        let is_composed = || self.members.iter().any(|it| Some(it.uid()) == object.controller());
        object.role == Role::Composite && object.name.name == self.name && !is_composed()
    }

    /// The members that only Crossplane and its providers have a use for.
    pub fn crossplanes(&self) -> impl Iterator<Item = &'a Object> {
        self.members.iter().copied().filter(|it| it.role != Role::Other && !it.is_sutlers())
    }

    fn settle(&mut self, outcome: Outcome, reason: impl Into<String>) {
        (self.outcome, self.reason) = (outcome, reason.into());
    }
}

fn composite_label(object: &Object) -> Option<&str> {
    label(&object.body, "crossplane.io/composite")
}

/// Follows the controllers up. Where `kubectl delete --cascade=orphan` has cut that line, the label still tells.
fn family_name<'a>(mut object: &'a Object, by_uid: &HashMap<&str, &'a Object>) -> Option<&'a str> {
    // Owner references can form a circle.
    for _ in 0..64 {
        match object.controller().and_then(|uid| by_uid.get(uid)) {
            Some(owner) if owner.role == Role::Managed && owner.is_sutlers() => return None,
            Some(owner) => object = owner,
            None => break,
        }
    }
    match object.role {
        Role::Composite => composite_label(object).or(Some(&object.name.name)),
        Role::Managed | Role::Config | Role::Usage => composite_label(object),
        _ => None,
    }
}

fn gather(objects: &[Object]) -> BTreeMap<&str, Vec<&Object>> {
    let composers = objects.iter().filter(|it| matches!(it.role, Role::Composite | Role::Managed));
    let by_uid: HashMap<_, _> = composers.map(|it| (it.uid(), it)).collect();
    let (mut families, mut loose) = (BTreeMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for object in objects {
        match family_name(object, &by_uid) {
            Some(name) => families.entry(name).or_default().push(object),
            None if object.controller().is_none() => loose.entry(&*object.name.name).or_default().push(object),
            None => {}
        }
    }
    families.retain(|_, members| members.iter().any(|it| !it.is_sutlers() || it.role == Role::Composite));
    for (name, members) in &mut families {
        let mut found = Vec::new();
        let mut take = |name: &str, fits: &dyn Fn(&Object) -> bool| {
            found.extend(loose.get_mut(name).into_iter().flat_map(|all| all.extract_if(.., |it| fits(it))));
        };
        // VSHN's broker makes this one itself, with no owner.
        let is_password = |it: &Object| it.is("Secret") && it.broker_label("instance").is_some();
        take(&format!("{name}-password"), &is_password);
        for member in members.iter().filter(|it| !it.is_sutlers()) {
            take(member.uid(), &|it| it.role == Role::ConfigUsage);
            let secret = &member.body["spec"]["writeConnectionSecretToRef"];
            take(text(secret, "/name"), &|it| it.is("Secret") && it.name.namespace == text(secret, "/namespace"));
            // These have no namespace.
            for composed in items(&member.body, "/spec/resourceRefs") {
                take(text(composed, "/name"), &|it| {
                    it.name.kind == composed["kind"] && composite_label(it) == Some(name)
                });
            }
        }
        members.extend(found);
    }
    families
}

/// The instance that stands in a composite's place, with the trouble of its binding if the composite is a user.
type Successor<'a> = (&'a Instance, Option<&'a Option<String>>);

pub fn judge<'a>(request: &Request<'a>) -> Result<Vec<Family<'a>>, String> {
    let gathered = gather(request.objects);
    let mut successors = HashMap::<&str, Successor>::new();
    for instance in request.instances.iter().filter(|it| it.is_adopted_composite()) {
        successors.extend(instance.bindings.iter().map(|(id, trouble)| (&**id, (instance, Some(trouble)))));
    }
    // After the bindings, whose ids tenants choose.
    successors.extend(request.instances.iter().filter(|it| it.is_adopted_composite()).map(|it| (&*it.id, (it, None))));
    // An instance whose composite an earlier run has removed is no mistake.
    let is_known = |name: &String| gathered.contains_key(&**name) || successors.contains_key(&**name);
    if let Some(name) = request.only.iter().find(|name| !is_known(name)) {
        return Err(format!("--only {name}: there is no such composite"));
    }
    if let Some(name) = request.abandon.iter().find(|name| successors.contains_key(name.as_str())) {
        return Err(format!("--abandon {name}: Sutler has it, so it goes once it is ready"));
    }
    let unknown = request.abandon.iter().find(|name| !is_known(name));
    let mut families = Vec::new();
    for (name, members) in gathered {
        let of = members.iter().find(|it| it.name.kind == USER_KIND).and_then(|user| user.broker_label("instance"));
        let is_chosen = request.only.is_empty() || request.only.iter().any(|it| it == name || Some(&**it) == of);
        let mut family =
            Family { name: name.to_owned(), members, is_chosen, outcome: Outcome::Left, reason: String::new() };
        if is_chosen {
            let (outcome, reason) = decide(&family, successors.get(name).copied(), request);
            family.settle(outcome, reason);
        }
        families.push(family);
    }
    // With none left that it could have meant, this is a run that goes on after an interruption.
    if let Some(name) = unknown.filter(|_| families.iter().any(|it| it.outcome == Outcome::Left)) {
        return Err(format!("--abandon {name}: there is no such composite; leave it out if it has been removed"));
    }
    while hold_needed(&mut families, request.objects) {}
    Ok(families)
}

fn decide(family: &Family, successor: Option<Successor>, request: &Request) -> (Outcome, String) {
    let roots: Vec<_> = family.members.iter().filter(|it| family.is_root(it)).collect();
    if let Some(object) = family.members.iter().find(|it| it.role == Role::Composite && it.is_sutlers()) {
        return (Outcome::Left, format!("Sutler manages {} through Crossplane", object.name));
    }
    if let [first, second, ..] = roots[..] {
        return (Outcome::Left, format!("{} and {} have the same name", first.name, second.name));
    }
    let is_same = |(instance, binding): &Successor| {
        roots.iter().all(|root| match binding {
            Some(_) => root.name.kind == USER_KIND && root.broker_label("instance") == Some(&instance.id),
            None => root.name.kind != USER_KIND,
        })
    };
    match successor.filter(is_same) {
        None if request.abandon.contains(&family.name) => {}
        None => return (Outcome::Left, "Sutler has not adopted it, or has deleted it since".into()),
        Some((instance, binding)) => {
            if let Some(trouble) = &instance.trouble {
                return (Outcome::Left, format!("instance {} is {trouble}", instance.id));
            }
            if let Some(Some(trouble)) = binding {
                return (Outcome::Left, format!("its binding is {trouble}"));
            }
        }
    }
    match family
        .crossplanes()
        .find(|it| matches!(it.role, Role::Composite | Role::Managed) && request.needs.is_read(it))
    {
        Some(object) => (Outcome::Paused, format!("Sutler reads {}", object.name)),
        None => (Outcome::Removed, String::new()),
    }
}

/// Holds back each family that something which stays with Crossplane refers to. Tells whether there was one.
fn hold_needed(families: &mut [Family], objects: &[Object]) -> bool {
    let outcomes: HashMap<_, _> =
        families.iter().flat_map(|family| family.members.iter().map(|it| (it.uid(), family.outcome))).collect();
    let stays = |object: &&Object| match (outcomes.get(object.uid()), object.role) {
        _ if object.is_sutlers() => false,
        (Some(outcome), Role::Composite | Role::Managed | Role::Config | Role::Usage) => *outcome != Outcome::Removed,
        (None, Role::Claim | Role::Managed | Role::Usage) => true,
        _ => false,
    };
    let mentions = Mentions::by(objects.iter().filter(stays));
    let mut has_held = false;
    for family in families.iter_mut().filter(|family| family.outcome == Outcome::Removed) {
        if let Some(user) = family.members.iter().find_map(|member| mentions.of(member).next()) {
            family.settle(Outcome::Paused, format!("{} still refers to it", user.name));
            has_held = true;
        }
    }
    has_held
}
