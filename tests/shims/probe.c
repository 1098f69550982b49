// On SIGUSR2, tries to open PROBE_PATH, to connect to PROBE_PORT on loopback and to PROBE_SOCKET, and to
// signal its parent. It logs each errno.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static void probe(int signal_number) {
    struct sockaddr_in address = {AF_INET, htons(atoi(getenv("PROBE_PORT"))), {htonl(INADDR_LOOPBACK)}};
    int opening = open(getenv("PROBE_PATH"), O_RDWR | O_NOCTTY) < 0 ? errno : 0;
    int connecting = connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address) < 0 ? errno : 0;
    struct sockaddr_un local = {AF_UNIX};
    strncpy(local.sun_path, getenv("PROBE_SOCKET"), sizeof local.sun_path - 1);
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int operating = link < 0 || connect(link, (struct sockaddr *)&local, sizeof local) < 0 ? errno : 0;
    int signalling = kill(getppid(), 0) < 0 ? errno : 0;
    dprintf(STDERR_FILENO, "probe %d: %d %d %d %d\n", getpid(), opening, connecting, operating, signalling);
}

__attribute__((constructor)) static void start(void) { signal(SIGUSR2, probe); }
