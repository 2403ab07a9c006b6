/*
 * The rewrite that sievefs spares a program: a strided pattern passed to MPI-IO in one call.
 *
 *     romio FILE RECORD STRIDE COUNT < records
 *
 * Prints the nanoseconds from open through sync and close. Hints are left at their defaults.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	if (argc != 5) {
		fputs("usage: romio FILE RECORD STRIDE COUNT < records\n", stderr);
		return 2;
	}
	int record = atoi(argv[2]), stride = atoi(argv[3]), count = atoi(argv[4]);
	char *records = calloc(count, record);
	if (!records || fread(records, record, count, stdin) != (size_t)count) {
		fputs("romio: cannot read the records\n", stderr);
		return 1;
	}

	MPI_Init(&argc, &argv);
	MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
	MPI_Datatype view;
	MPI_Type_vector(count, record, stride, MPI_BYTE, &view);
	MPI_Type_commit(&view);

	MPI_File file;
	double start = MPI_Wtime();
	MPI_File_open(MPI_COMM_SELF, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
	MPI_File_set_view(file, 0, MPI_BYTE, view, "native", MPI_INFO_NULL);
	MPI_File_write(file, records, count * record, MPI_BYTE, MPI_STATUS_IGNORE);
	MPI_File_sync(file);
	MPI_File_close(&file);
	printf("%.0f\n", (MPI_Wtime() - start) * 1e9);

	MPI_Type_free(&view);
	free(records);
	return MPI_Finalize();
}
