"""The files of `precondition/`. The keys of its section are `PreconditionOptions`."""

from egsmith.shards.layout import ProductFiles, job_file, result_file, work_file


class PreconditionFiles(ProductFiles):
    sums = job_file("sums.N.d")
    result = work_file("result.json")
    model = result_file("final.mdl")
    preconditioner = result_file("preconditioner.mdl")
    validation = result_file("validation.tsv")


FILES = PreconditionFiles("precondition")
