# DISK=/dev/nvme1n1 RUNTIME=10 JOBS=1 fio 4k-read-qd32.fio
filename=${DISK}
runtime=${RUNTIME}
numjobs=${JOBS}
ramp_time=200ms
size=256m
time_based
direct=1
ioengine=libaio
norandommap
randrepeat=0
thread
group_reporting
unified_rw_reporting=1
