// Preloaded, it makes a plain file a V4L2 camera with one mode: CAMERA_FOURCC, 64x48,
// 30 Hz. The file holds its two buffers, of which CAMERA_BYTES are used. Each frame is stamped
// CAMERA_AGE_MS before it is dequeued. Removing the file unplugs the camera.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { BUFFERS = 2, BUFFER_BYTES = 65536 };
static struct v4l2_buffer buffers[BUFFERS];
static unsigned next;

static int fail(int error) {
    errno = error;
    return -1;
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) != 'V') {
        int (*real)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
        return real(fd, request, argument);
    }
    struct stat file;
    if (fstat(fd, &file) || !file.st_nlink) return fail(ENODEV);
    struct v4l2_buffer *buffer = argument;
    switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
        *(struct v4l2_capability *)argument = (struct v4l2_capability){
            .capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING};
        return 0;
    case VIDIOC_S_FMT: {
        const char *code = getenv("CAMERA_FOURCC");
        ((struct v4l2_format *)argument)->fmt.pix = (struct v4l2_pix_format){
            .width = 64, .height = 48, .bytesperline = atoi(getenv("CAMERA_BYTES")) / 48,
            .pixelformat = v4l2_fourcc(code[0], code[1], code[2], code[3])};
        return 0;
    }
    case VIDIOC_S_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
        return 0;
    case VIDIOC_REQBUFS:
        ((struct v4l2_requestbuffers *)argument)->count = BUFFERS;
        for (unsigned index = 0; index < BUFFERS; index++)
            buffers[index] = (struct v4l2_buffer){
                .index = index, .type = V4L2_BUF_TYPE_VIDEO_CAPTURE, .memory = V4L2_MEMORY_MMAP,
                .length = BUFFER_BYTES, .m.offset = index * BUFFER_BYTES,
                .bytesused = atoi(getenv("CAMERA_BYTES")), .flags = V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC};
        return 0;
    case VIDIOC_QUERYBUF:
        if (buffer->index >= BUFFERS) return fail(EINVAL);
        *buffer = buffers[buffer->index];
        return 0;
    case VIDIOC_QBUF:
        buffers[buffer->index].flags |= V4L2_BUF_FLAG_QUEUED;
        return 0;
    case VIDIOC_DQBUF: {
        usleep(33000);
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        long long us = now.tv_sec * 1000000LL + now.tv_nsec / 1000 - 1000 * atoi(getenv("CAMERA_AGE_MS"));
        struct v4l2_buffer *filled = &buffers[next++ % BUFFERS];
        filled->timestamp = (struct timeval){us / 1000000, us % 1000000};
        filled->flags &= ~V4L2_BUF_FLAG_QUEUED;
        *buffer = *filled;
        return 0;
    }
    case VIDIOC_STREAMON:
    case VIDIOC_STREAMOFF:
        return 0;
    default:
        return fail(ENOTTY);
    }
}
