// `checks BINDING`: every call of the C API against the built-in arm, under AddressSanitizer.
#include <awpd.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, awpd_last_error()), exit(1)))
#define OK(call) CHECK((call) == AWPD_STATUS_OK)
#define FAILS(call, status, words) CHECK((call) == AWPD_STATUS_##status && strstr(awpd_last_error(), words))

int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t), void (*)(const volatile void *));
static _Thread_local size_t allocations;
static void count(const volatile void *start, size_t bytes) { allocations++; }
static void ignore(const volatile void *start) {}

static AwpdObservation stream(AwpdRobot *robot, uint32_t kind, const double *values, size_t n, const double *grip) {
    AwpdObservation first, last;
    size_t before = allocations;
    OK(awpd_observe(robot, &first));
    // Long enough for a ping to fall due.
    do {
        OK(awpd_send(robot, kind, values, n, grip));
        OK(awpd_observe(robot, &last));
    } while (last.cycle < first.cycle + 900);
    CHECK(allocations == before);
    return last;
}

int main(int argument_count, char **arguments) {
    __sanitizer_install_malloc_and_free_hooks(count, ignore);
    AwpdRobot *observer, *robot;
    AwpdObservation seen, wire;
    OK(awpd_connect(&(AwpdOptions){.observe_only = true}, &observer));
    CHECK(allocations > 0 && awpd_joint_count(observer) == 7 && !awpd_joint_name(observer, 7));

    const char *names[7];
    AwpdOptions options = {.binding = arguments[1], .joints = names, .joint_count = 6, .gripper = true, .impedance = true};
    for (size_t joint = 0; joint < 7; joint++) names[joint] = awpd_joint_name(observer, (joint + 5) % 7);
    FAILS(awpd_connect(&options, &robot), INVALID, "missing");
    CHECK(!robot);
    FAILS(awpd_connect(&(AwpdOptions){.token = "wrong"}, &robot), CONNECT, "agent.token");
    options.joint_count = 7;
    OK(awpd_connect(&options, &robot));
    CHECK(!strcmp(awpd_binding(robot), arguments[1]));

    FAILS(awpd_follow_chunk(robot, (double[7]){0}, NULL, 1, 0.02, false), INVALID, "observe first");
    FAILS(awpd_observe(robot, NULL), INVALID, "NULL");
    FAILS(awpd_move_joints(NULL, (double[7]){0}, 7), INVALID, "NULL");
    FAILS(awpd_move_joints(robot, NULL, 7), INVALID, "NULL");
    FAILS(awpd_move_to_pose(robot, (double[]){0.9, 0, 0.4, 0, 0, 0, 1}, 7), REFUSED, "x = 0.9");
    OK(awpd_move_to_pose(robot, (double[]){0, 0, 0.42, 0, 0, 0, 1}, 7));
    OK(awpd_observe(robot, &seen));
    seen.q[0] = 0.1;
    OK(awpd_move_joints(robot, seen.q, 7));
    OK(awpd_observe(observer, &wire));
    CHECK(fabs(wire.q[5] - 0.1) < 1e-3 && wire.phase == AWPD_PHASE_IDLE);

    double chunk[51][7];
    for (int point = 0; point < 51; point++) {
        memcpy(chunk[point], seen.q, sizeof chunk[point]);
        chunk[point][1] += 0.002 * point;
    }
    OK(awpd_observe(robot, &wire));
    OK(awpd_follow_chunk(robot, chunk[0], NULL, 51, 0.02, false));
    OK(awpd_wait(robot));

    OK(awpd_servo(robot, true));
    FAILS(awpd_send(robot, AWPD_VELOCITY, (double[7]){NAN}, 7, NULL), INVALID, "finite");
    FAILS(awpd_send(robot, AWPD_TWIST, seen.q, 7, NULL), INVALID, "6 are needed");
    FAILS(awpd_send(robot, 9, seen.q, 7, NULL), INVALID, "no kind");
    wire = stream(robot, AWPD_POSITION, seen.q, 7, &(double){0.5});
    CHECK(fabs(wire.q[1] - seen.q[1]) < 1e-3 && fabs(wire.gripper - 0.5) < 0.01);
    CHECK(wire.asked_q[1] == seen.q[1] && isnan(seen.asked_q[1]));
    CHECK(fabs(stream(robot, AWPD_TWIST, (double[6]){0, 0.02}, 6, NULL).tip_v_mps[1] - 0.02) < 1e-3);
    CHECK(fabs(stream(robot, AWPD_POSE, (double[]){0, 0, 0.41, 0, 0, 0, 1}, 7, NULL).tip_p_m[2] - 0.41) < 1e-3);
    OK(awpd_stop(robot));

    double spring[4][7] = {0};
    OK(awpd_observe(robot, &seen));
    for (int joint = 0; joint < 7; joint++) spring[0][joint] = seen.q[joint], spring[1][joint] = 50, spring[2][joint] = 10;
    spring[3][1] = 1;
    OK(awpd_impedance(robot, false));
    FAILS(awpd_send(robot, AWPD_IMPEDANCE, spring[0], 27, NULL), INVALID, "7 joints");
    CHECK(stream(robot, AWPD_IMPEDANCE, spring[0], 28, NULL).q[1] > seen.q[1] + 0.015);
    OK(awpd_engage_estop(observer));
    FAILS(awpd_wait(robot), ENDED, "e_stop");

    AwpdStopper *stopper = awpd_stopper_new(robot);
    awpd_close(robot);
    awpd_close(observer);
    awpd_close(NULL);
    awpd_stopper_stop(stopper);
    awpd_stopper_free(stopper);
}
