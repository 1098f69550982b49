// On SIGUSR2, tries to open PROBE_PATH and to connect to PROBE_PORT on loopback, and logs each errno.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void probe(int signal_number) {
    struct sockaddr_in address = {AF_INET, htons(atoi(getenv("PROBE_PORT"))), {htonl(INADDR_LOOPBACK)}};
    int opening = open(getenv("PROBE_PATH"), O_RDWR | O_NOCTTY) < 0 ? errno : 0;
    int connecting = connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address) < 0 ? errno : 0;
    dprintf(STDERR_FILENO, "probe %d: %d %d\n", getpid(), opening, connecting);
}

__attribute__((constructor)) static void start(void) { signal(SIGUSR2, probe); }
