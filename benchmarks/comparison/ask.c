// Asks load.c for one run and prints its answer: the benchmark's stand-in for ssh.
// It is this small because its CPU time in the guest counts in every run.
//
//   ask CONTROL-ADDRESS CONTROL-PORT RATE SECONDS

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char answer[512];

	if (argc != 5 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: ask CONTROL-ADDRESS CONTROL-PORT RATE SECONDS");
	address.sin_port = htons(atoi(argv[2]));
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)))
		err(1, "cannot reach the load generator");
	dprintf(fd, "%s %s\n", argv[3], argv[4]);

	ssize_t length = recv(fd, answer, sizeof(answer), MSG_WAITALL);

	if (length <= 0)
		errx(1, "the load generator gave no answer");
	return write(STDOUT_FILENO, answer, length) != length;
}
