# PIPELINE DEFINITION
# Name: seqrec
# Description: From an event log to a registered recommender.
# Inputs:
#    cpus: str [Default: '2']
#    data: str [Default: '']
#    data_secret: str [Default: 'seqrec-data']
#    gpus: str [Default: '0']
#    image: str [Default: 'seqrec:latest']
#    job: str [Default: '']
#    keep: str [Default: '']
#    launcher: str [Default: 'auto']
#    memory: str [Default: '4Gi']
#    name: str [Default: '']
#    no_promote: str [Default: '']
#    publish: str [Default: '']
#    publish_options: str [Default: '']
#    pull_secret: str [Default: 'seqrec-registry']
#    ray: str [Default: '']
#    recipe: str [Default: '']
#    run_id: str [Default: '']
#    s3_secret: str [Default: 'seqrec-s3']
#    scratch: str [Default: '5Gi']
#    settings: str [Default: '']
#    store: str [Default: 's3://seqrec']
#    worker_cpus: str [Default: '2']
#    worker_gpus: str [Default: '0']
#    worker_memory: str [Default: '4Gi']
#    worker_scratch: str [Default: '5Gi']
#    workers: str [Default: '1:2']
components:
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      parameters:
        placement:
          parameterType: STRING
        run_id:
          parameterType: STRING
        store:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
  comp-exit-handler-1:
    dag:
      tasks:
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate
          dependentTasks:
          - ingest
          - train
          inputs:
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
              cpu_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              memory_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              pipelinechannel--cpus:
                componentInputParameter: pipelinechannel--cpus
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pipelinechannel--ingest-image:
                taskOutputParameter:
                  outputParameterKey: image
                  producerTask: ingest
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              placement:
                taskOutputParameter:
                  outputParameterKey: placement
                  producerTask: ingest
              run_id:
                taskOutputParameter:
                  outputParameterKey: run_id
                  producerTask: ingest
              store:
                componentInputParameter: pipelinechannel--store
          retryPolicy:
            backoffDuration: 10s
            backoffFactor: 3.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
          taskInfo:
            name: evaluate
        ingest:
          cachingOptions: {}
          componentRef:
            name: comp-ingest
          inputs:
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
              cpu_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpus:
                componentInputParameter: pipelinechannel--cpus
              data:
                componentInputParameter: pipelinechannel--data
              gpus:
                componentInputParameter: pipelinechannel--gpus
              image:
                componentInputParameter: pipelinechannel--image
              job:
                componentInputParameter: pipelinechannel--job
              keep:
                componentInputParameter: pipelinechannel--keep
              launcher:
                componentInputParameter: pipelinechannel--launcher
              memory:
                componentInputParameter: pipelinechannel--memory
              memory_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              name:
                componentInputParameter: pipelinechannel--name
              no_promote:
                componentInputParameter: pipelinechannel--no_promote
              pipeline_run_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              pipelinechannel--cpus:
                componentInputParameter: pipelinechannel--cpus
              pipelinechannel--image:
                componentInputParameter: pipelinechannel--image
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              publish:
                componentInputParameter: pipelinechannel--publish
              publish_options:
                componentInputParameter: pipelinechannel--publish_options
              pull_secret:
                componentInputParameter: pipelinechannel--pull_secret
              ray:
                componentInputParameter: pipelinechannel--ray
              recipe:
                componentInputParameter: pipelinechannel--recipe
              run_id:
                componentInputParameter: pipelinechannel--run_id
              s3_secret:
                componentInputParameter: pipelinechannel--s3_secret
              scratch:
                componentInputParameter: pipelinechannel--scratch
              settings:
                componentInputParameter: pipelinechannel--settings
              store:
                componentInputParameter: pipelinechannel--store
              worker_cpus:
                componentInputParameter: pipelinechannel--worker_cpus
              worker_gpus:
                componentInputParameter: pipelinechannel--worker_gpus
              worker_memory:
                componentInputParameter: pipelinechannel--worker_memory
              worker_scratch:
                componentInputParameter: pipelinechannel--worker_scratch
              workers:
                componentInputParameter: pipelinechannel--workers
          retryPolicy:
            backoffDuration: 10s
            backoffFactor: 3.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
          taskInfo:
            name: ingest
        preprocess:
          cachingOptions: {}
          componentRef:
            name: comp-preprocess
          dependentTasks:
          - ingest
          inputs:
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
              cpu_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              memory_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              pipelinechannel--cpus:
                componentInputParameter: pipelinechannel--cpus
              pipelinechannel--ingest-image:
                taskOutputParameter:
                  outputParameterKey: image
                  producerTask: ingest
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              placement:
                taskOutputParameter:
                  outputParameterKey: placement
                  producerTask: ingest
              run_id:
                taskOutputParameter:
                  outputParameterKey: run_id
                  producerTask: ingest
              store:
                componentInputParameter: pipelinechannel--store
          retryPolicy:
            backoffDuration: 10s
            backoffFactor: 3.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
          taskInfo:
            name: preprocess
        register:
          cachingOptions: {}
          componentRef:
            name: comp-register
          dependentTasks:
          - evaluate
          - ingest
          inputs:
            parameters:
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
              cpu_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
              keep:
                componentInputParameter: pipelinechannel--keep
              memory_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
              pipelinechannel--cpus:
                componentInputParameter: pipelinechannel--cpus
              pipelinechannel--ingest-image:
                taskOutputParameter:
                  outputParameterKey: image
                  producerTask: ingest
              pipelinechannel--memory:
                componentInputParameter: pipelinechannel--memory
              publish:
                componentInputParameter: pipelinechannel--publish
              publish_options:
                componentInputParameter: pipelinechannel--publish_options
              ray:
                componentInputParameter: pipelinechannel--ray
              run_id:
                taskOutputParameter:
                  outputParameterKey: run_id
                  producerTask: ingest
              store:
                componentInputParameter: pipelinechannel--store
          retryPolicy:
            backoffDuration: 10s
            backoffFactor: 3.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
          taskInfo:
            name: register
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          dependentTasks:
          - ingest
          - preprocess
          inputs:
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-train_gpus'']}}'
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
              cpu_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-train_cpus'']}}'
              cpu_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-train_cpus'']}}'
              memory_limit:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-train_memory'']}}'
              memory_request:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--ingest-train_memory'']}}'
              pipelinechannel--ingest-image:
                taskOutputParameter:
                  outputParameterKey: image
                  producerTask: ingest
              pipelinechannel--ingest-train_cpus:
                taskOutputParameter:
                  outputParameterKey: train_cpus
                  producerTask: ingest
              pipelinechannel--ingest-train_gpus:
                taskOutputParameter:
                  outputParameterKey: train_gpus
                  producerTask: ingest
              pipelinechannel--ingest-train_memory:
                taskOutputParameter:
                  outputParameterKey: train_memory
                  producerTask: ingest
              placement:
                taskOutputParameter:
                  outputParameterKey: placement
                  producerTask: ingest
              run_id:
                taskOutputParameter:
                  outputParameterKey: run_id
                  producerTask: ingest
              store:
                componentInputParameter: pipelinechannel--store
          retryPolicy:
            backoffDuration: 10s
            backoffFactor: 3.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
          taskInfo:
            name: train
    inputDefinitions:
      parameters:
        pipelinechannel--cpus:
          parameterType: STRING
        pipelinechannel--data:
          parameterType: STRING
        pipelinechannel--data_secret:
          parameterType: STRING
        pipelinechannel--gpus:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--job:
          parameterType: STRING
        pipelinechannel--keep:
          parameterType: STRING
        pipelinechannel--launcher:
          parameterType: STRING
        pipelinechannel--memory:
          parameterType: STRING
        pipelinechannel--name:
          parameterType: STRING
        pipelinechannel--no_promote:
          parameterType: STRING
        pipelinechannel--publish:
          parameterType: STRING
        pipelinechannel--publish_options:
          parameterType: STRING
        pipelinechannel--pull_secret:
          parameterType: STRING
        pipelinechannel--ray:
          parameterType: STRING
        pipelinechannel--recipe:
          parameterType: STRING
        pipelinechannel--run_id:
          parameterType: STRING
        pipelinechannel--s3_secret:
          parameterType: STRING
        pipelinechannel--scratch:
          parameterType: STRING
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--store:
          parameterType: STRING
        pipelinechannel--worker_cpus:
          parameterType: STRING
        pipelinechannel--worker_gpus:
          parameterType: STRING
        pipelinechannel--worker_memory:
          parameterType: STRING
        pipelinechannel--worker_scratch:
          parameterType: STRING
        pipelinechannel--workers:
          parameterType: STRING
  comp-ingest:
    executorLabel: exec-ingest
    inputDefinitions:
      parameters:
        cpus:
          parameterType: STRING
        data:
          parameterType: STRING
        gpus:
          parameterType: STRING
        image:
          parameterType: STRING
        job:
          parameterType: STRING
        keep:
          parameterType: STRING
        launcher:
          parameterType: STRING
        memory:
          parameterType: STRING
        name:
          parameterType: STRING
        no_promote:
          parameterType: STRING
        pipeline_run_id:
          parameterType: STRING
        publish:
          parameterType: STRING
        publish_options:
          parameterType: STRING
        pull_secret:
          parameterType: STRING
        ray:
          parameterType: STRING
        recipe:
          parameterType: STRING
        run_id:
          parameterType: STRING
        s3_secret:
          parameterType: STRING
        scratch:
          parameterType: STRING
        settings:
          parameterType: STRING
        store:
          parameterType: STRING
        worker_cpus:
          parameterType: STRING
        worker_gpus:
          parameterType: STRING
        worker_memory:
          parameterType: STRING
        worker_scratch:
          parameterType: STRING
        workers:
          parameterType: STRING
    outputDefinitions:
      parameters:
        image:
          parameterType: STRING
        placement:
          parameterType: STRING
        run_id:
          parameterType: STRING
        train_cpus:
          parameterType: STRING
        train_gpus:
          parameterType: STRING
        train_memory:
          parameterType: STRING
  comp-preprocess:
    executorLabel: exec-preprocess
    inputDefinitions:
      parameters:
        placement:
          parameterType: STRING
        run_id:
          parameterType: STRING
        store:
          parameterType: STRING
  comp-register:
    executorLabel: exec-register
    inputDefinitions:
      parameters:
        keep:
          parameterType: STRING
        publish:
          parameterType: STRING
        publish_options:
          parameterType: STRING
        ray:
          parameterType: STRING
        run_id:
          parameterType: STRING
        store:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-report:
    executorLabel: exec-report
    inputDefinitions:
      parameters:
        data:
          parameterType: STRING
        name:
          parameterType: STRING
        pipeline_run_id:
          parameterType: STRING
        recipe:
          parameterType: STRING
        run_id:
          parameterType: STRING
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
        store:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        placement:
          parameterType: STRING
        run_id:
          parameterType: STRING
        store:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(\n    store: str, run_id: str, placement: str, metrics:\
          \ Output[Metrics], report: Output[HTML]\n):\n    \"\"\"Score the model beside\
          \ the baselines.\"\"\"\n    from seqrec.stages import steps\n\n    steps.evaluate(store,\
          \ run_id, placement, metrics, report)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          resourceCpuLimit: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
    exec-ingest:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - ingest
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef ingest(\n    recipe: str,\n    data: str,\n    store: str,\n\
          \    name: str,\n    settings: str,\n    no_promote: str,\n    publish:\
          \ str,\n    publish_options: str,\n    keep: str,\n    run_id: str,\n  \
          \  pipeline_run_id: str,\n    image: str,\n    launcher: str,\n    workers:\
          \ str,\n    worker_cpus: str,\n    worker_memory: str,\n    worker_gpus:\
          \ str,\n    worker_scratch: str,\n    cpus: str,\n    memory: str,\n   \
          \ gpus: str,\n    scratch: str,\n    job: str,\n    ray: str,\n    s3_secret:\
          \ str,\n    pull_secret: str,\n) -> NamedTuple(\n    \"Started\",\n    run_id=str,\n\
          \    image=str,\n    placement=str,\n    train_cpus=str,\n    train_memory=str,\n\
          \    train_gpus=str,\n):\n    \"\"\"Check the parameters, pin the image\
          \ and read the data.\"\"\"\n    parameters = dict(locals())\n    from seqrec.stages\
          \ import steps\n\n    return steps.ingest(**parameters)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
    exec-preprocess:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - preprocess
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef preprocess(store: str, run_id: str, placement: str):\n    \"\"\
          \"Split the data and prepare it for training.\"\"\"\n    from seqrec.stages\
          \ import steps\n\n    steps.preprocess(store, run_id, placement)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
    exec-register:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - register
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef register(\n    store: str,\n    run_id: str,\n    publish: str,\n\
          \    publish_options: str,\n    keep: str,\n    ray: str,\n    model: Output[Model],\n\
          ):\n    \"\"\"Register the model as a numbered version, publish the champion's\
          \ lists, and clean up.\"\"\"\n    parameters = dict(locals())\n    from\
          \ seqrec.stages import steps\n\n    steps.register(**parameters)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
        resources:
          resourceCpuLimit: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--cpus'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--memory'']}}'
    exec-report:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report(\n    recipe: str,\n    data: str,\n    store: str,\n\
          \    name: str,\n    run_id: str,\n    pipeline_run_id: str,\n    status:\
          \ PipelineTaskFinalStatus,\n):\n    \"\"\"The exit handler: tell the store\
          \ and the Pushgateway how the run ended.\"\"\"\n    parameters = dict(locals())\n\
          \    from seqrec.stages import steps\n\n    steps.report(state=parameters.pop(\"\
          status\").state, **parameters)\n\n"
        image: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
        resources:
          cpuLimit: 0.5
          cpuRequest: 0.5
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuLimit: 500m
          resourceCpuRequest: 500m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(store: str, run_id: str, placement: str):\n    \"\"\"Train\
          \ in an elastic TrainJob or PyTorchJob, or in this pod.\"\"\"\n    from\
          \ seqrec.stages import steps\n\n    steps.train(store, run_id, placement)\n\
          \n"
        image: '{{$.inputs.parameters[''pipelinechannel--ingest-image'']}}'
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--ingest-train_gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          resourceCpuLimit: '{{$.inputs.parameters[''pipelinechannel--ingest-train_cpus'']}}'
          resourceCpuRequest: '{{$.inputs.parameters[''pipelinechannel--ingest-train_cpus'']}}'
          resourceMemoryLimit: '{{$.inputs.parameters[''pipelinechannel--ingest-train_memory'']}}'
          resourceMemoryRequest: '{{$.inputs.parameters[''pipelinechannel--ingest-train_memory'']}}'
pipelineInfo:
  description: From an event log to a registered recommender.
  name: seqrec
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--cpus:
              componentInputParameter: cpus
            pipelinechannel--data:
              componentInputParameter: data
            pipelinechannel--data_secret:
              componentInputParameter: data_secret
            pipelinechannel--gpus:
              componentInputParameter: gpus
            pipelinechannel--image:
              componentInputParameter: image
            pipelinechannel--job:
              componentInputParameter: job
            pipelinechannel--keep:
              componentInputParameter: keep
            pipelinechannel--launcher:
              componentInputParameter: launcher
            pipelinechannel--memory:
              componentInputParameter: memory
            pipelinechannel--name:
              componentInputParameter: name
            pipelinechannel--no_promote:
              componentInputParameter: no_promote
            pipelinechannel--publish:
              componentInputParameter: publish
            pipelinechannel--publish_options:
              componentInputParameter: publish_options
            pipelinechannel--pull_secret:
              componentInputParameter: pull_secret
            pipelinechannel--ray:
              componentInputParameter: ray
            pipelinechannel--recipe:
              componentInputParameter: recipe
            pipelinechannel--run_id:
              componentInputParameter: run_id
            pipelinechannel--s3_secret:
              componentInputParameter: s3_secret
            pipelinechannel--scratch:
              componentInputParameter: scratch
            pipelinechannel--settings:
              componentInputParameter: settings
            pipelinechannel--store:
              componentInputParameter: store
            pipelinechannel--worker_cpus:
              componentInputParameter: worker_cpus
            pipelinechannel--worker_gpus:
              componentInputParameter: worker_gpus
            pipelinechannel--worker_memory:
              componentInputParameter: worker_memory
            pipelinechannel--worker_scratch:
              componentInputParameter: worker_scratch
            pipelinechannel--workers:
              componentInputParameter: workers
        taskInfo:
          name: stages
      report:
        cachingOptions: {}
        componentRef:
          name: comp-report
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--image'']}}'
            data:
              componentInputParameter: data
            name:
              componentInputParameter: name
            pipeline_run_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--image:
              componentInputParameter: image
            recipe:
              componentInputParameter: recipe
            run_id:
              componentInputParameter: run_id
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
            store:
              componentInputParameter: store
        taskInfo:
          name: report
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      cpus:
        defaultValue: '2'
        isOptional: true
        parameterType: STRING
      data:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      data_secret:
        defaultValue: seqrec-data
        isOptional: true
        parameterType: STRING
      gpus:
        defaultValue: '0'
        isOptional: true
        parameterType: STRING
      image:
        defaultValue: seqrec:latest
        isOptional: true
        parameterType: STRING
      job:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      keep:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      launcher:
        defaultValue: auto
        isOptional: true
        parameterType: STRING
      memory:
        defaultValue: 4Gi
        isOptional: true
        parameterType: STRING
      name:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      no_promote:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      publish:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      publish_options:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      pull_secret:
        defaultValue: seqrec-registry
        isOptional: true
        parameterType: STRING
      ray:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      recipe:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      run_id:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      s3_secret:
        defaultValue: seqrec-s3
        isOptional: true
        parameterType: STRING
      scratch:
        defaultValue: 5Gi
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      store:
        defaultValue: s3://seqrec
        isOptional: true
        parameterType: STRING
      worker_cpus:
        defaultValue: '2'
        isOptional: true
        parameterType: STRING
      worker_gpus:
        defaultValue: '0'
        isOptional: true
        parameterType: STRING
      worker_memory:
        defaultValue: 4Gi
        isOptional: true
        parameterType: STRING
      worker_scratch:
        defaultValue: 5Gi
        isOptional: true
        parameterType: STRING
      workers:
        defaultValue: '1:2'
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-evaluate:
          configMapAsEnv:
          - configMapName: seqrec-monitoring
            configMapNameParameter:
              runtimeValue:
                constant: seqrec-monitoring
            keyToEnv:
            - configMapKey: SEQREC_PUSHGATEWAY
              envVar: SEQREC_PUSHGATEWAY
            optional: true
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: SEQREC_POD
          imagePullSecret:
          - secretNameParameter:
              componentInputParameter: pipelinechannel--pull_secret
          podMetadata:
            labels:
              app.kubernetes.io/name: seqrec
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQREC_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQREC_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQREC_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQREC_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--s3_secret
          - keyToEnv:
            - envVar: RAY_AUTH_MODE
              secretKey: RAY_AUTH_MODE
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: seqrec-ray
            secretNameParameter:
              runtimeValue:
                constant: seqrec-ray
          secretAsVolume:
          - mountPath: /var/run/secrets/seqrec-data
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--data_secret
        exec-ingest:
          configMapAsEnv:
          - configMapName: seqrec-monitoring
            configMapNameParameter:
              runtimeValue:
                constant: seqrec-monitoring
            keyToEnv:
            - configMapKey: SEQREC_PUSHGATEWAY
              envVar: SEQREC_PUSHGATEWAY
            optional: true
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: SEQREC_POD
          imagePullSecret:
          - secretNameParameter:
              componentInputParameter: pipelinechannel--pull_secret
          podMetadata:
            labels:
              app.kubernetes.io/name: seqrec
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQREC_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQREC_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQREC_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQREC_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--s3_secret
          - keyToEnv:
            - envVar: RAY_AUTH_MODE
              secretKey: RAY_AUTH_MODE
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: seqrec-ray
            secretNameParameter:
              runtimeValue:
                constant: seqrec-ray
          secretAsVolume:
          - mountPath: /var/run/secrets/seqrec-data
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--data_secret
        exec-preprocess:
          configMapAsEnv:
          - configMapName: seqrec-monitoring
            configMapNameParameter:
              runtimeValue:
                constant: seqrec-monitoring
            keyToEnv:
            - configMapKey: SEQREC_PUSHGATEWAY
              envVar: SEQREC_PUSHGATEWAY
            optional: true
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: SEQREC_POD
          imagePullSecret:
          - secretNameParameter:
              componentInputParameter: pipelinechannel--pull_secret
          podMetadata:
            labels:
              app.kubernetes.io/name: seqrec
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQREC_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQREC_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQREC_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQREC_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--s3_secret
          - keyToEnv:
            - envVar: RAY_AUTH_MODE
              secretKey: RAY_AUTH_MODE
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: seqrec-ray
            secretNameParameter:
              runtimeValue:
                constant: seqrec-ray
          secretAsVolume:
          - mountPath: /var/run/secrets/seqrec-data
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--data_secret
        exec-register:
          configMapAsEnv:
          - configMapName: seqrec-monitoring
            configMapNameParameter:
              runtimeValue:
                constant: seqrec-monitoring
            keyToEnv:
            - configMapKey: SEQREC_PUSHGATEWAY
              envVar: SEQREC_PUSHGATEWAY
            optional: true
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: SEQREC_POD
          imagePullSecret:
          - secretNameParameter:
              componentInputParameter: pipelinechannel--pull_secret
          podMetadata:
            labels:
              app.kubernetes.io/name: seqrec
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQREC_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQREC_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQREC_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQREC_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--s3_secret
          - keyToEnv:
            - envVar: RAY_AUTH_MODE
              secretKey: RAY_AUTH_MODE
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: seqrec-ray
            secretNameParameter:
              runtimeValue:
                constant: seqrec-ray
          - keyToEnv:
            - envVar: MLFLOW_TRACKING_URI
              secretKey: MLFLOW_TRACKING_URI
            - envVar: MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: MLFLOW_EXPERIMENT_NAME
              secretKey: MLFLOW_EXPERIMENT_NAME
            optional: true
            secretName: seqrec-mlflow
            secretNameParameter:
              runtimeValue:
                constant: seqrec-mlflow
          secretAsVolume:
          - mountPath: /var/run/secrets/seqrec-data
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--data_secret
        exec-report:
          configMapAsEnv:
          - configMapName: seqrec-monitoring
            configMapNameParameter:
              runtimeValue:
                constant: seqrec-monitoring
            keyToEnv:
            - configMapKey: SEQREC_PUSHGATEWAY
              envVar: SEQREC_PUSHGATEWAY
            optional: true
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: SEQREC_POD
          imagePullSecret:
          - secretNameParameter:
              componentInputParameter: pull_secret
          podMetadata:
            labels:
              app.kubernetes.io/name: seqrec
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQREC_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQREC_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQREC_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQREC_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretNameParameter:
              componentInputParameter: s3_secret
          - keyToEnv:
            - envVar: RAY_AUTH_MODE
              secretKey: RAY_AUTH_MODE
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: seqrec-ray
            secretNameParameter:
              runtimeValue:
                constant: seqrec-ray
          secretAsVolume:
          - mountPath: /var/run/secrets/seqrec-data
            optional: true
            secretNameParameter:
              componentInputParameter: data_secret
        exec-train:
          configMapAsEnv:
          - configMapName: seqrec-monitoring
            configMapNameParameter:
              runtimeValue:
                constant: seqrec-monitoring
            keyToEnv:
            - configMapKey: SEQREC_PUSHGATEWAY
              envVar: SEQREC_PUSHGATEWAY
            optional: true
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: SEQREC_POD
          imagePullSecret:
          - secretNameParameter:
              componentInputParameter: pipelinechannel--pull_secret
          podMetadata:
            labels:
              app.kubernetes.io/name: seqrec
              seqrec/metrics: 'true'
          secretAsEnv:
          - keyToEnv:
            - envVar: SEQREC_AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: SEQREC_AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: SEQREC_AWS_ENDPOINT_URL
              secretKey: AWS_ENDPOINT_URL
            - envVar: SEQREC_AWS_DEFAULT_REGION
              secretKey: AWS_DEFAULT_REGION
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--s3_secret
          - keyToEnv:
            - envVar: RAY_AUTH_MODE
              secretKey: RAY_AUTH_MODE
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: seqrec-ray
            secretNameParameter:
              runtimeValue:
                constant: seqrec-ray
          secretAsVolume:
          - mountPath: /var/run/secrets/seqrec-data
            optional: true
            secretNameParameter:
              componentInputParameter: pipelinechannel--data_secret
