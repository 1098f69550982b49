//! What `awpd init` proposes for a URDF. A person reviews it.

use super::{TreeJoint, Urdf};

const JAW_WORDS: [&str; 4] = ["gripper", "finger", "jaw", "knuckle"];
/// The usual names of a tool frame, best last.
const TIP_WORDS: [&str; 5] = ["ee", "flange", "frame", "tool", "tcp"];

impl Urdf {
    /// By its name, or as one of two fingers on one link, of which one mimics the other.
    fn is_jaw(&self, joint: &TreeJoint) -> bool {
        let mimics = |a: &TreeJoint, b: &TreeJoint| a.raw.text("mimic.joint") == Some(&b.raw.name);
        let mut siblings = self.joints.iter().filter(|other| other.parent == joint.parent);
        joint.moves()
            && (JAW_WORDS.iter().any(|word| joint.raw.name.to_lowercase().contains(word))
                || siblings.any(|other| mimics(joint, other) || mimics(other, joint)))
    }

    /// The link behind the most arm joints, with no gripper joint on the way.
    pub fn guess_tip(&self) -> Option<&str> {
        let candidates = self.links.iter().filter_map(|link| {
            let lineage = self.lineage(link).ok()?;
            let moving = lineage.iter().filter(|joint| joint.moves()).count();
            let named = TIP_WORDS.iter().rposition(|word| {
                link.to_lowercase().split('_').any(|part| part.starts_with(word))
            });
            let rank =
                (!lineage.iter().any(|joint| self.is_jaw(joint)), moving, named, lineage.len());
            (moving > 0).then_some((rank, link.as_str()))
        });
        candidates.rev().max_by_key(|(rank, _)| *rank).map(|(_, link)| link)
    }

    /// A commanded joint that branches off the arm's last link.
    pub fn guess_gripper(&self, tip: &str) -> Option<&str> {
        let arm: Vec<_> =
            self.lineage(tip).ok()?.into_iter().filter(|joint| joint.moves()).collect();
        let leads_arm = |joint: &TreeJoint| {
            arm.iter()
                .any(|own| self.drive(own).is_ok_and(|drive| std::ptr::eq(drive.leader, joint)))
        };
        let jaws = self.joints.iter().filter(|joint| {
            let above = self
                .lineage(&joint.parent)
                .ok()
                .and_then(|lineage| lineage.into_iter().rfind(|joint| joint.moves()));
            let on_last_link =
                above.zip(arm.last()).is_some_and(|(above, last)| std::ptr::eq(above, *last));
            self.is_jaw(joint)
                && on_last_link
                && joint.raw.text("mimic.joint").is_none()
                && !leads_arm(joint)
        });
        jaws.map(|joint| joint.raw.name.as_str()).next()
    }
}
