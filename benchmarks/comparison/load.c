// An open-loop load for memcached or a web server: GETs that arrive as a Poisson process.
//
//   load SERVER-ADDRESS CONTROL-ADDRESS CONTROL-PORT [memcached | http]
//
// A web server must end each reply with "done".
//
// Each control connection sends "RATE SECONDS" and gets one JSON line that
// `napictl tune` reads. A request's latency counts from when it was due, even if
// it had to wait for a free connection. A RATE of 0 keeps every connection busy,
// and anything but a number ends the program.

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <math.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL
#define PATIENCE (10 * SECOND)
#define MEMCACHED_PORT 11211
#define CONNECTIONS 64
#define KEYS 1000
// mutilate's default sizes.
#define KEY "%030d"
#define VALUE_BYTES 200
#define REPLY_BYTES (sizeof("VALUE  0 200\r\n\r\nEND\r\n") - 1 + 30 + VALUE_BYTES)

static struct connection {
	int fd;
	int64_t due;
	size_t received;
} connections[CONNECTIONS];

static int poller, http;
static int64_t *latencies;
static size_t served, room;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

// Connects or listens, as `attach` is connect or bind.
static int open_socket(const char *host, int port, typeof(connect) attach)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	if (inet_pton(AF_INET, host, &address.sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", host);
	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    attach(fd, (struct sockaddr *)&address, sizeof(address)))
		err(1, "%s:%d", host, port);
	return fd;
}

static void store_keys(int fd)
{
	char reply[sizeof("STORED\r\n") - 1];

	for (int key = 0; key < KEYS; key++) {
		dprintf(fd, "set " KEY " 0 0 %d\r\n%0*d\r\n", key, VALUE_BYTES, VALUE_BYTES, key);
		if (recv(fd, reply, sizeof(reply), MSG_WAITALL) != sizeof(reply) || reply[0] != 'S')
			errx(1, "memcached did not store a key");
	}
}

static void request(struct connection *connection, int64_t due)
{
	char line[64];
	int length = http ? sprintf(line, "GET / HTTP/1.1\r\nHost: load\r\n\r\n") :
			    sprintf(line, "get " KEY "\r\n", (int)(lrand48() % KEYS));

	connection->due = due;
	connection->received = 0;
	if (write(connection->fd, line, length) != length)
		err(1, "cannot send a request");
}

// Returns whether the reply is complete.
static int receive(struct connection *connection)
{
	char reply[REPLY_BYTES];
	ssize_t length = read(connection->fd, reply, sizeof(reply));

	if (length <= 0 || (!connection->received && reply[0] != (http ? 'H' : 'V')))
		errx(1, "the server did not send a value");
	connection->received += length;
	if (http ? !memmem(reply, length, "done", 4) : connection->received < REPLY_BYTES)
		return 0;
	if (served == room && !(latencies = reallocarray(latencies, room += 1 << 16, sizeof(int64_t))))
		err(1, "cannot keep the latencies");
	latencies[served++] = now() - connection->due;
	return 1;
}

// Returns the time that it took to serve every request that was due.
static int64_t run(double rate, int64_t duration)
{
	struct connection *idle[CONNECTIONS];
	struct epoll_event events[CONNECTIONS];
	int64_t start = now(), end = start + duration, due = start;
	int idlers = 0;

	for (; idlers < CONNECTIONS; idlers++)
		idle[idlers] = &connections[idlers];
	served = 0;
	srand48(1); // every run gets the same arrivals
	while (due < end || idlers < CONNECTIONS) {
		int64_t time = now();

		if (idlers && due < end && due <= time) {
			request(idle[--idlers], rate ? due : time);
			due = rate ? due - (int64_t)(log(1 - drand48()) / rate * SECOND) : time;
			continue;
		}
		int64_t wait = idlers && due < end ? due - time : PATIENCE;
		struct timespec timeout = { wait / SECOND, wait % SECOND };
		int ready = epoll_pwait2(poller, events, CONNECTIONS, &timeout, NULL);

		if (!ready && wait == PATIENCE)
			errx(1, "the server has stopped answering");
		for (int i = 0; i < ready; i++)
			if (receive(events[i].data.ptr))
				idle[idlers++] = events[i].data.ptr;
	}
	return now() - start;
}

static int ascending(const void *a, const void *b)
{
	return (*(int64_t *)a > *(int64_t *)b) - (*(int64_t *)a < *(int64_t *)b);
}

static void report(FILE *control, int64_t elapsed)
{
	double sum = 0;

	qsort(latencies, served, sizeof(*latencies), ascending);
	for (size_t i = 0; i < served; i++)
		sum += latencies[i];
	fprintf(control,
		"{\"requests_per_second\": %.1f, \"mean_latency_ns\": %.0f, "
		"\"p50_latency_ns\": %ld, \"p99_latency_ns\": %ld}\n",
		(double)served * SECOND / elapsed, sum / served, latencies[served / 2],
		latencies[served * 99 / 100]);
}

int main(int argc, char **argv)
{
	if (argc != 4 && argc != 5)
		errx(2, "usage: load SERVER-ADDRESS CONTROL-ADDRESS CONTROL-PORT [memcached | http]");
	http = argc == 5 && !strcmp(argv[4], "http");
	prctl(PR_SET_TIMERSLACK, 1); // or every request is up to 50us late
	poller = epoll_create1(0);
	for (int i = 0; i < CONNECTIONS; i++) {
		struct epoll_event event = { EPOLLIN, { .ptr = &connections[i] } };

		connections[i].fd = open_socket(argv[1], http ? 80 : MEMCACHED_PORT, connect);
		if (epoll_ctl(poller, EPOLL_CTL_ADD, connections[i].fd, &event))
			err(1, "epoll");
	}
	if (!http)
		store_keys(connections[0].fd);

	int listener = open_socket(argv[2], atoi(argv[3]), bind);

	if (listen(listener, 1))
		err(1, "listen");
	for (;;) {
		int fd = accept(listener, NULL, NULL);
		FILE *orders = fdopen(fd, "r"), *answers = fdopen(dup(fd), "w");
		double rate, seconds;

		if (!orders || !answers)
			err(1, "accept");
		int fields = fscanf(orders, "%lf %lf", &rate, &seconds);

		if (!fields)
			return fputs("ended\n", answers) < 0;
		if (fields == 2 && rate >= 0 && seconds >= 0.001)
			report(answers, run(rate, seconds * SECOND));
		fclose(answers);
		fclose(orders);
	}
}
