// For LD_PRELOAD: makes a software device as slow to set up as one with firmware, and as small.
//
// Each call takes a millisecond, and adds its name and its thread's to the file `calls`. It waits
// for as long as there is a file `hold-NAME`, and ibv_create_qp fails while there is a file `fail`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#define VERBS(name) ((__typeof__(name) *)dlvsym(RTLD_NEXT, #name, "IBVERBS_1.1"))
#define MANAGER(name) ((__typeof__(name) *)dlvsym(RTLD_NEXT, #name, "RDMACM_1.0"))

// Room for the shared receives and three I/O queues.
enum { COMPLETION_ENTRIES = 255 };

static void wait_for_firmware(const char *call) {
    char thread[16], line[64], hold[64];
    prctl(PR_GET_NAME, thread);
    int length = snprintf(line, sizeof line, "%s %s\n", call, thread);
    int file = open("calls", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (write(file, line, length) != length) _exit(3);
    close(file);
    snprintf(hold, sizeof hold, "hold-%s", call);
    do usleep(1000);
    while (access(hold, F_OK) == 0);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
    int result = VERBS(ibv_query_device)(context, attributes);
    attributes->max_cqe = COMPLETION_ENTRIES;
    return result;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *own,
                             struct ibv_comp_channel *channel, int vector) {
    wait_for_firmware("create_cq");
    if (entries > COMPLETION_ENTRIES) return errno = EINVAL, NULL;
    return VERBS(ibv_create_cq)(context, entries, own, channel, vector);
}

int ibv_destroy_cq(struct ibv_cq *cq) {
    wait_for_firmware("destroy_cq");
    return VERBS(ibv_destroy_cq)(cq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes) {
    wait_for_firmware("create_qp");
    if (access("fail", F_OK) == 0) return errno = ENOMEM, NULL;
    return VERBS(ibv_create_qp)(pd, attributes);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    wait_for_firmware(attributes->qp_state == IBV_QPS_ERR ? "fail_qp" : "modify_qp");
    return VERBS(ibv_modify_qp)(qp, attributes, mask);
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    wait_for_firmware("destroy_qp");
    return VERBS(ibv_destroy_qp)(qp);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters) {
    wait_for_firmware("accept");
    return MANAGER(rdma_accept)(id, parameters);
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length) {
    wait_for_firmware("reject");
    return MANAGER(rdma_reject)(id, data, length);
}

int rdma_disconnect(struct rdma_cm_id *id) {
    wait_for_firmware("disconnect");
    return MANAGER(rdma_disconnect)(id);
}

int rdma_destroy_id(struct rdma_cm_id *id) {
    wait_for_firmware("destroy_id");
    return MANAGER(rdma_destroy_id)(id);
}
