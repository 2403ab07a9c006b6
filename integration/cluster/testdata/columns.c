/* columns collective|sieved|naive CELLS FILE
 *
 * Fills FILE with the 64-bit numbers 1 to CELLS. Each rank writes every n-th block of them in one
 * call, then reads the blocks of its neighbour and checks them. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 8 }; /* cells */

static int ranks;

static uint64_t number(int column, int i) { return (uint64_t)(i / BLOCK * ranks + column) * BLOCK + i % BLOCK + 1; }

static MPI_File open_column(const char *path, int mode, MPI_Info hints, int column, int cells) {
  MPI_File file;
  MPI_Datatype blocks;
  MPI_Type_vector(cells / BLOCK, BLOCK, ranks * BLOCK, MPI_UINT64_T, &blocks);
  MPI_Type_commit(&blocks);
  MPI_File_open(MPI_COMM_WORLD, path, mode, hints, &file);
  MPI_File_set_view(file, column * BLOCK * sizeof(uint64_t), MPI_UINT64_T, blocks, "native", hints);
  MPI_Type_free(&blocks);
  return file;
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  const char *method = argv[1], *path = argv[3];
  int cells = atoi(argv[2]) / ranks, neighbour = (rank + ranks / 2) % ranks;

  MPI_Info hints;
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "romio_cb_write", strcmp(method, "collective") == 0 ? "enable" : "disable");
  MPI_Info_set(hints, "romio_ds_write", strcmp(method, "naive") == 0 ? "disable" : "enable");
  MPI_Info_set(hints, "ind_wr_buffer_size", "32768"); /* so that the ranks' locks meet many times */

  uint64_t *column = calloc(cells, sizeof *column);
  for (int i = 0; i < cells; i++) column[i] = number(rank, i);
  MPI_File file = open_column(path, MPI_MODE_CREATE | MPI_MODE_RDWR, hints, rank, cells);
  MPI_File_write_all(file, column, cells, MPI_UINT64_T, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  MPI_Barrier(MPI_COMM_WORLD);

  file = open_column(path, MPI_MODE_RDONLY, hints, neighbour, cells);
  MPI_File_read(file, column, cells, MPI_UINT64_T, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  for (int i = 0; i < cells; i++) {
    if (column[i] != number(neighbour, i)) {
      fprintf(stderr, "rank %d: cell %d of column %d is wrong\n", rank, i, neighbour);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
  free(column);
  MPI_Info_free(&hints);
  return MPI_Finalize();
}
