//! Random robots under hostile input. The rig checks every limit on every cycle.

use crate::random_robot::{between, per_joint, random_robot, somewhere, vector};
use crate::rig::Rig;
use awpd_control::envelope::Envelope;
use awpd_control::model::Model;
use awpd_control::plan::{Target, knot_bytes};
use awpd_control::{Joints, PERIOD_NS, PERIOD_S, Vector3};
use awpd_proto::packed::SetpointKind::{Pose, Position, Twist, Velocity};
use awpd_shm_layout::records::{FactKind, Request, StopCause};
use fastrand::Rng;

const CYCLES_PER_ROBOT: usize = 20_000;

fn start(model: Model) -> Rig {
    let home = model.home;
    Rig::new(model, home.as_slice())
}

/// Up to `share` of each joint's speed limit.
fn velocity(random: &mut Rng, model: &Model, share: f64) -> Joints {
    per_joint(model, |index| between(random, -share, share) * model.joints[index].max_velocity)
}

fn stream(rig: &mut Rig, random: &mut Rng, cycles: usize) {
    let (kind, share) =
        ([Position, Velocity, Twist, Pose][random.usize(..4)], [0.2, 1.0, 3.0][random.usize(..3)]);
    let (period, hold) = ([1, 2, 10, 33, 90][random.usize(..5)], [1, 5, 1000][random.usize(..3)]);
    let (mut dq, mut twist) = Default::default();
    rig.servo();
    for index in 0..cycles.div_ceil(period) {
        if index % hold == 0 {
            dq = velocity(random, &rig.model, share);
            let speed_mps = share * rig.model.envelope.as_ref().unwrap().max_velocity_mps * 0.6;
            twist = [vector(random, -speed_mps, speed_mps), vector(random, -share, share)];
        }
        let (count, state) = (rig.model.joints.len(), rig.cycle.state());
        let mut values = match kind {
            Position => (rig.q() + dq * 0.1).as_slice()[..count].to_vec(),
            Velocity => dq.as_slice()[..count].to_vec(),
            Twist => [twist[0].as_slice(), twist[1].as_slice()].concat(),
            _ => [(Vector3::from(state.tip_p_m) + twist[0] * 0.1).as_slice(), &state.tip_q_xyzw]
                .concat(),
        };
        if random.u8(..40) == 0 {
            let spoiled = random.usize(..values.len());
            values[spoiled] =
                [f64::NAN, f64::INFINITY, 1e308, 9e5, -45.0, 0.0, 1e-310][random.usize(..7)];
        }
        rig.send(kind, &values);
        rig.run(period);
    }
}

/// A walk that keeps its velocity for a while, from about where the robot is.
fn walk(rig: &Rig, random: &mut Rng, dt_s: f64) -> Vec<Joints> {
    let (share, turns) = ([0.2, 0.9, 4.0][random.usize(..3)], random.usize(1..40));
    let (mut q, mut dq) = (rig.q() + velocity(random, &rig.model, 0.05), Joints::zeros());
    let step = |index| {
        if index % turns == 0 {
            dq = velocity(random, &rig.model, share);
        }
        q += dq * dt_s;
        q
    };
    (0..turns * 2).map(step).collect()
}

/// One action. Some go round the gateway's checks, as they would if it were at fault.
fn act(rig: &mut Rig, random: &mut Rng) {
    let (cycles, flags) =
        ([3, 40, 300, 1500][random.usize(..4)], u64::from(random.bool()) * Request::BLEND);
    let cycles = random.usize(1..=cycles);
    let dt_s = [0.001, 0.02, 0.1][random.usize(..3)];
    let start_ns = rig.now_ns + random.u64(..200) * PERIOD_NS - 150 * PERIOD_NS;
    match random.u8(..14) {
        0..5 => return stream(rig, random, cycles),
        5 => drop(rig.start_chunk(walk(rig, random, dt_s), dt_s, start_ns, flags)),
        6 | 7 => {
            let knots = walk(rig, random, dt_s);
            rig.play(&knots, start_ns, knots.len() as f64 * dt_s, flags);
        }
        8 | 9 => {
            let target = rig.q().lerp(&somewhere(random, &rig.model), random.f64());
            drop(rig.start_path(&Target::Joints(target), flags));
        }
        10 => {
            let near = rig.q() + velocity(random, &rig.model, 0.2);
            let pose = rig.model.chain().pose(&near);
            drop(rig.start_path(&Target::Pose { pose, max_turn_error_rad: 4.0 }, flags));
        }
        11 => {
            let knots = [rig.cycle.state().rest_q.into(), somewhere(random, &rig.model) * 2.0];
            let progress_limits = [1.0, 2.0, 3.0].map(|order| 10_f64.powf(order * random.f64()));
            let request = Request {
                epoch: rig.cycle.epoch(),
                flags: Request::BLEND,
                progress_limits,
                ..Request::default()
            };
            rig.request(request, &knot_bytes(&rig.model, &knots, &[]));
        }
        12 => rig.signals.stops += 1,
        _ => {
            rig.signals.estop = true;
            rig.run(cycles / 4 + 1);
            rig.signals.estop = false;
            return rig.tick();
        }
    }
    rig.run(cycles);
}

/// Of one robot's cycles: all, those in motion, those at a wall and those at a speed limit.
fn abuse(seed: u64) -> [usize; 4] {
    let mut random = Rng::with_seed(seed);
    let mut rig = start(random_robot(&mut random));
    rig.name = format!("seed {seed}");
    while rig.commands.len() < CYCLES_PER_ROBOT {
        act(&mut rig, &mut random);
    }
    use StopCause::{EStop, PathBlocked, Requested, StreamWatchdog};
    for cause in rig.stop_causes() {
        assert!(
            [EStop, PathBlocked, Requested, StreamWatchdog].contains(&cause),
            "seed {seed}: {cause:?}"
        );
    }
    let (model, mut counts) = (&rig.model, [rig.commands.len(), 0, 0, 0]);
    let envelope = model.envelope.as_ref().unwrap();
    for pair in rig.commands.windows(2).step_by(50) {
        let (q, dq) = (pair[1], (pair[1] - pair[0]) / PERIOD_S);
        let share = dq.component_div(&model.rates.velocity).amax();
        let share =
            share.max(model.fastest_point(&q, &dq).unwrap().seen / envelope.max_velocity_mps);
        let at_wall = model
            .guards
            .iter()
            .any(|guard| envelope.clearance_m(&guard.chain.position(&q)) < 0.002);
        for (count, holds) in counts[1..].iter_mut().zip([share > 0.01, at_wall, share > 0.9]) {
            *count += 50 * usize::from(holds);
        }
    }
    counts
}

#[test]
fn no_input_takes_a_random_robot_past_a_limit() {
    let cycles =
        std::env::var("AWPD_HOSTILE_CYCLES").map_or(2_000_000, |text| text.parse().unwrap());
    let (robots, threads) = (
        usize::div_ceil(cycles, CYCLES_PER_ROBOT),
        std::thread::available_parallelism().unwrap().get(),
    );
    let counts: Vec<[usize; 4]> = std::thread::scope(|scope| {
        let share = |first| {
            move || {
                (first..robots).step_by(threads).map(|seed| abuse(seed as u64)).collect::<Vec<_>>()
            }
        };
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(share(first))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let [all, moving, at_wall, at_speed] =
        [0, 1, 2, 3].map(|kind| counts.iter().map(|counts| counts[kind]).sum::<usize>());
    println!(
        "{robots} robots, {all} cycles: {moving} moving, {at_wall} at a wall, {at_speed} at a speed limit"
    );
    // A limiter that never moved would keep every limit too.
    assert!(all >= cycles && moving > all / 2 && at_wall > all / 50 && at_speed > all / 50);
}

/// A random robot in the open, with a point on a straight way from its home.
fn robot_and_target(seed: u64) -> (Model, Joints) {
    let mut random = Rng::with_seed(seed);
    let mut model = random_robot(&mut random);
    model.envelope =
        Some(Envelope::new([[-9.0; 3], [9.0; 3]], model.envelope.unwrap().max_velocity_mps));
    let way = somewhere(&mut random, &model) - model.home;
    let target = model.home + way * (0.4 / way.amax()).min(1.0);
    (model, target)
}

#[test]
fn random_robots_reach_a_target_a_millimetre_from_a_wall() {
    for seed in 0..100 {
        let (mut model, target) = robot_and_target(seed);
        // The walls are 1 mm outside the box that just holds the way there.
        let mut walls = [Vector3::repeat(f64::MAX), Vector3::repeat(f64::MIN)];
        for (guard, step) in
            model.guards.iter().flat_map(|guard| (0..=200).map(move |step| (guard, step)))
        {
            let point = guard.chain.position(&model.home.lerp(&target, f64::from(step) / 200.0));
            walls =
                [walls[0].inf(&point.add_scalar(-0.001)), walls[1].sup(&point.add_scalar(0.001))];
        }
        model.envelope.as_mut().unwrap().keep_in = walls.map(Into::into).into();
        let (count, home, target_m) =
            (model.joints.len(), model.home, model.chain().position(&target));
        let arrived = |rig: &Rig, how| {
            let missed_m = (rig.tip_m() - target_m).norm();
            assert!(missed_m < 1e-5, "seed {seed}: {how} missed by {missed_m} m");
        };

        let mut rig = start(model.clone());
        rig.start_move(&Target::Joints(target)).unwrap();
        let cycles = rig.run_until(FactKind::Arrived, 60_000);
        arrived(&rig, "a move");

        let mut rig = start(model);
        rig.servo();
        for cycle in 0..2 * cycles + 2000 {
            let q = home.lerp(&target, (cycle as f64 / (2 * cycles) as f64).min(1.0));
            rig.stream(Position, &q.as_slice()[..count], 1);
        }
        arrived(&rig, "a stream");
    }
}

#[test]
fn random_robots_use_nine_tenths_of_the_allowed_speed() {
    for seed in 0..100 {
        let (mut model, target) = robot_and_target(seed);
        // Room to get up to speed.
        model
            .joints
            .iter_mut()
            .for_each(|joint| (joint.min, joint.max) = (joint.min - 9.0, joint.max + 9.0));
        model.on_violation = awpd_control::model::OnViolation::Clamp;
        let mut rig = start(model);
        let (model, mut best) = (rig.model.clone(), 0.0_f64);
        let fast = (target - model.home).normalize() * 100.0;
        rig.servo();
        for _ in 0..2000 {
            rig.stream(Velocity, &fast.as_slice()[..model.joints.len()], 1);
            let point = model.fastest_point(&rig.q(), &rig.dq()).unwrap();
            best = best
                .max(rig.dq().component_div(&model.rates.velocity).amax())
                .max(point.seen / point.limit);
        }
        assert!(best >= 0.9, "seed {seed}: {best} of the allowed speed");
    }
}
