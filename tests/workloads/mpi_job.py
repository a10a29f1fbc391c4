"""One rank of an MPI job that takes each kind of collective in turn. Rank 0 prints each step."""

from mpi4py import MPI

BYTES = 200_000


def main() -> None:
    world = MPI.COMM_WORLD
    part, whole = bytearray(BYTES), bytearray(BYTES * world.size)
    for step in range(5000):
        world.Allreduce(MPI.IN_PLACE, [whole, MPI.INT])
        world.Allgather([part, MPI.INT], [whole, MPI.INT])
        world.Reduce_scatter([whole, MPI.INT], [part, MPI.INT], [BYTES // 4] * world.size)
        world.Bcast([part, MPI.INT])
        world.Barrier()
        if world.rank == 0:
            print("step", step, flush=True)


if __name__ == "__main__":
    main()
