//! What can be known of the shaders without an adapter.

use super::layouts::LAYOUTS;
use super::*;
use crate::data::{LABELS, MAX_COLUMNS};
use crate::loss::Loss;
use naga::back::{glsl, hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

/// Every kernel that the default geometries, the sweep or any number of models can ask for.
fn every_kernel() -> std::collections::HashSet<Kernel> {
    let simple = [
        Stage::Curvature,
        Stage::Update,
        Stage::Shuffle,
        Stage::Read,
        Stage::Copy,
        Stage::Survey,
        Stage::Scale,
        Stage::Densify,
    ];
    let mut all: std::collections::HashSet<_> = simple.map(Kernel::plain).into();
    all.extend((1..=planes::MOST_MODELS as u32).flat_map(|models| {
        [Stage::Product, Stage::Gradient].map(|stage| Kernel { models, ..Kernel::plain(stage) })
    }));
    // A loss and the labels change only a few functions, so two widths show that each works.
    for (loss, labels) in Loss::ALL.into_iter().flat_map(|loss| [(loss, 1), (loss, LABELS)]) {
        let criterion = Criterion {
            outputs: if loss == Loss::Softmax { 3 } else { 1 },
            ..Criterion::new(loss, 1.5)
        };
        all.insert(Kernel::plain(Stage::Residuals(loss)).labelled(labels));
        all.extend((2..=8).map(|level| {
            sparse::steps::steps_kernel(loss, 1, 256 << level, level % 2 == 0).labelled(labels)
        }));
        let widths: Vec<usize> = if (loss, labels) == (Loss::Logistic, 1) {
            (1..=2049).chain([MAX_COLUMNS / 4]).collect()
        } else {
            vec![1, 25]
        };
        for (vecs, subgroups) in widths.into_iter().flat_map(|vecs| [(vecs, false), (vecs, true)]) {
            let by_models =
                [1, 2, 3, 4, 16].map(|models| (Geometry::for_models(vecs, models), models));
            let swept = Geometry::candidates(4 * vecs)
                .into_iter()
                .filter(|_| loss == Loss::Logistic)
                .map(|geometry| (geometry, 1));
            for (geometry, models) in by_models.into_iter().chain(swept) {
                let geometry = Geometry { subgroups, checks: true, ..geometry };
                let purpose = Purpose {
                    loss: criterion,
                    geometry,
                    models,
                    storage: Storage::F32,
                    labels,
                    moments: false,
                };
                all.extend(purpose.fused_kernel(vecs));
                all.insert(Kernel::shaped(Stage::Hypothesis, &geometry, purpose.group()));
                all.extend(
                    steps_kernel(criterion, vecs, 1, subgroups)
                        .map(|kernel| kernel.labelled(labels)),
                );
                all.insert(Kernel::shaped(
                    Stage::Generate,
                    &Geometry { subgroups: false, ..geometry },
                    1,
                ));
            }
        }
    }
    all.extend((1..1000).map(pass::reduce_kernel));
    // Storage changes only how a value is loaded, so one shape of each stage shows that it works.
    let narrow: Vec<_> = all
        .iter()
        .filter(|kernel| kernel.lanes <= 2 && kernel.models == 1)
        .map(|kernel| kernel.reading(Storage::F16))
        .collect();
    all.extend(narrow);
    all
}

fn validate(kernel: &Kernel) -> (naga::Module, ModuleInfo) {
    let source = kernel.source();
    let module = naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(&source)));
    let capabilities =
        if kernel.subgroups { Capabilities::SUBGROUP } else { Capabilities::empty() };
    let mut validator = Validator::new(ValidationFlags::all(), capabilities);
    let info = validator
        .validate(&module)
        .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(&source)));
    (module, info)
}

/// A local array that is indexed by a variable, which moves it out of a GPU's registers.
fn indexed_at_run_time(module: &naga::Module) -> Option<String> {
    use naga::Expression::{Access, AccessIndex, LocalVariable};
    let mut functions = module
        .functions
        .iter()
        .map(|(_, own)| own)
        .chain(module.entry_points.iter().map(|entry| &entry.function));
    functions.find_map(|function| {
        function.expressions.iter().find_map(|(_, expression)| {
            let &Access { mut base, .. } = expression else { return None };
            while let Access { base: outer, .. } | AccessIndex { base: outer, .. } =
                function.expressions[base]
            {
                base = outer;
            }
            let LocalVariable(local) = function.expressions[base] else { return None };
            function.local_variables[local].name.clone()
        })
    })
}

#[test]
fn every_kernel_validates_and_translates() {
    use rayon::prelude::*;
    every_kernel().into_par_iter().for_each(|kernel| {
        let (module, info) = validate(&kernel);
        assert_eq!(indexed_at_run_time(&module), None, "{kernel:?}");
        spv::write_vec(
            &module,
            &info,
            &spv::Options { lang_version: (1, 3), ..Default::default() },
            None,
        )
        .unwrap();

        let metal = msl::Options { lang_version: (2, 1), ..Default::default() };
        let (_, translated) =
            msl::write_string(&module, &info, &metal, &Default::default()).unwrap();
        assert!(translated.entry_point_names.iter().all(Result::is_ok), "{kernel:?}");

        let shader_model =
            if kernel.subgroups { hlsl::ShaderModel::V6_0 } else { hlsl::ShaderModel::V5_1 };
        let (mut text, direct3d) =
            (String::new(), hlsl::Options { shader_model, ..Default::default() });
        let translated = hlsl::Writer::new(&mut text, &direct3d, &Default::default())
            .write(&module, &info, None)
            .unwrap();
        assert!(translated.entry_point_names.iter().all(Result::is_ok), "{kernel:?}");

        if !kernel.subgroups {
            let stage = glsl::PipelineOptions {
                shader_stage: naga::ShaderStage::Compute,
                entry_point: "main".into(),
                multiview: None,
            };
            glsl::Writer::new(
                &mut text,
                &module,
                &info,
                &Default::default(),
                &stage,
                Default::default(),
            )
            .unwrap()
            .write()
            .unwrap();
        }
    });
}

#[test]
fn shared_structs_have_the_same_layout() {
    let modules = [
        Stage::Update,
        Stage::Shuffle,
        Stage::Copy,
        Stage::Survey,
        Stage::Scale,
        Stage::Generate,
        Stage::Product,
        Stage::SparseSteps(Loss::Squared),
    ]
    .map(|stage| validate(&Kernel::plain(stage)).0);
    for &(name, size, fields) in LAYOUTS {
        let mut types = modules.iter().flat_map(|module| module.types.iter());
        let (_, found) = types.find(|(_, found)| found.name.as_deref() == Some(name)).expect(name);
        let naga::TypeInner::Struct { members, span } = &found.inner else {
            panic!("{name} is no struct")
        };
        let members: Vec<_> = members
            .iter()
            .map(|member| (member.name.as_deref().unwrap(), member.offset as usize))
            .collect();
        assert_eq!((&members[..], *span as usize), (fields, size), "{name}");
    }
}

#[test]
fn default_geometries_keep_rows_in_registers_up_to_8192_columns() {
    for width in 1..=8192 {
        let geometry = Geometry::for_width(width);
        assert!(geometry.check().is_ok() && geometry.fuses(width.div_ceil(4)), "{width}");
    }
    assert!(!Geometry::for_width(8193).fuses(2049));
}
