// Swings the first joint out and back, in the cycle in which it senses. Ctrl-C stops the arm.
//
//     cc controller.c $(pkg-config --cflags --libs awpd) -lm -o controller
#include <awpd.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>

static AwpdStopper *volatile stopper;

static void interrupt(int number) {
    (void)number;
    awpd_stopper_stop(stopper);
}

static AwpdStatus swing(AwpdRobot *robot) {
    AwpdObservation start, now;
    AwpdStatus status;
    if ((status = awpd_observe(robot, &start)) || (status = awpd_servo(robot, true))) return status;
    while (!(status = awpd_observe(robot, &now))) {
        double time_s = (double)(now.ts_mono_ns - start.ts_mono_ns) / 1e9;
        if (time_s > 2) return awpd_stop(robot);
        AwpdObservation target = start;
        target.q[0] += 0.05 * (1 - cos(3.14159265 * time_s));
        if ((status = awpd_send(robot, AWPD_POSITION, target.q, target.joint_count, NULL))) break;
    }
    return status;
}

int main(void) {
    AwpdRobot *robot;
    AwpdStatus status = awpd_connect(NULL, &robot);
    if (!status) {
        stopper = awpd_stopper_new(robot);
        signal(SIGINT, interrupt);
        printf("driving %s over %s\n", awpd_joint_name(robot, 0), awpd_binding(robot));
        fflush(stdout);
        status = swing(robot);
        signal(SIGINT, SIG_DFL);
    }
    if (status) fprintf(stderr, "%s\n", awpd_last_error());
    awpd_close(robot);
    awpd_stopper_free(stopper);
    return status != AWPD_STATUS_OK;
}
