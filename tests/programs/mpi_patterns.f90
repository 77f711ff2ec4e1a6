! The calls of mpi_patterns.c. Compile with -cpp, and with -DF08 for the module mpi_f08 or -DHEADER for mpif.h.
program patterns
#ifdef F08
    use mpi_f08
    implicit none
    type(MPI_Comm) :: line
    type(MPI_Datatype) :: column
    type(MPI_Request) :: requests(4)
#else
#ifndef HEADER
    use mpi
#endif
    implicit none
#ifdef HEADER
    include 'mpif.h'
#endif
    integer :: line, column, requests(4)
#endif
    integer, parameter :: laps = 20, length = 25, steps = 10, edge = 16, rounds = 30
    integer :: rank, ranks, error, lap, turn, step, side, place, beside(2), token(4 * length) = 0
    double precision, asynchronous :: grid(edge, edge) = 0
    double precision :: terms(3) = [1, 2, 3], sums(3)

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)

    do lap = 1, laps
        do turn = 0, 1
            if (turn == min(rank, 1)) then
                call MPI_Send(token, length, MPI_INTEGER, mod(rank + 1, ranks), 7, MPI_COMM_WORLD, error) ! ring
            else
                call MPI_Recv(token, 4 * length, MPI_INTEGER, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
            end if
        end do
    end do

    call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, line, error)
    call MPI_Type_vector(edge, 1, edge, MPI_DOUBLE_PRECISION, column, error)
    call MPI_Type_commit(column, error)
    place = ranks - 1 - rank
    beside = [merge(place - 1, MPI_PROC_NULL, place > 0), merge(place + 1, MPI_PROC_NULL, rank > 0)]
    do step = 1, steps
        do side = 1, 2
            call MPI_Irecv(grid(1 + (side - 1) * (edge - 1), 1), 1, column, beside(side), 0, line, requests(side), error)
            call MPI_Isend(grid(1 + side, 1), 1, column, beside(side), 0, line, requests(2 + side), error) ! halo
        end do
        call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE, error)
    end do

    do step = 1, rounds
        call MPI_Allreduce(terms, sums, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error) ! sum
    end do
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (rank == 0) print '(i0)', int(sums(3))
    call MPI_Finalize(error)
end program
