# Saves the files beside it. Run it with SeuratObject 4 and SingleCellExperiment, and with SeuratObject 5.
suppressMessages({library(Matrix); library(SeuratObject)})
cells <- paste0("c", 1:24)
counts <- as(matrix(outer(1:6, 1:24) %% 5, 6, dimnames = list(paste0("g", 1:6), cells)), "CsparseMatrix")
about <- data.frame(kind = factor(c(rep(c("T", "B"), 11), "T", NA)), half = rep(1:2, 12), row.names = cells)
places <- data.frame(x = 1:24, y = 2 * (1:24), cell = cells)

seurat <- CreateSeuratObject(counts, meta.data = about)
seurat[["SCT"]] <- CreateAssayObject(2 * counts)
DefaultAssay(seurat) <- "SCT"
seurat[["fov"]] <- CreateFOV(places[24:1, ], type = "centroids", assay = "RNA")
if (packageVersion("SeuratObject") >= "5") {
  seurat[["RNA"]] <- split(seurat[["RNA"]], f = about$half)
  saveRDS(seurat, "seurat5.rds")
} else {
  save(seurat, about, file = "seurat4.rda")
  visium <- setClass("VisiumV1", representation(coordinates = "data.frame"))  # Seurat's slot
  seurat@images <- list(slice1 = visium(coordinates = data.frame(
    tissue = 1, row = 0, col = 0, imagerow = places$y, imagecol = places$x, row.names = cells)))
  saveRDS(seurat, "visium.rds")
  saveRDS(counts, "matrix.rds", compress = "xz")
  rctd <- setClass("Reference", representation(cell_types = "factor", counts = "dgCMatrix"))
  saveRDS(rctd(cell_types = rev(setNames(about$kind, cells)), counts = counts), "rctd.rds")
  suppressMessages(library(SingleCellExperiment))
  experiment <- SingleCellExperiment(list(logcounts = log1p(counts), counts = counts), colData = about)
  int_colData(experiment)$spatialCoords <- as.matrix(places[1:2])  # as SpatialExperiment keeps them
  saveRDS(experiment, "experiment.rds")
}
